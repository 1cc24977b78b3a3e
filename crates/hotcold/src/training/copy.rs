//! An instrumented copy that lives for one training, and the profile in which it counts.

use super::no_counts::CopyUse;
use super::survivors;
use crate::files::linking::LinkInfo;
use crate::files::opens::OpenTracker;
use crate::files::{self, Input, Pending, Scratch, ensure_programs_run_in, named};
use crate::profiles::unsaved::Unsaved;
use crate::rewriting::instrument::instrument_file;
use crate::stand_in::mount::{self, stand_in_folder};
use crate::stand_in::swap::Swap;
use crate::ui::progress::note;
use anyhow::{Context, Result};
use hotcold_binary::Selection;
use hotcold_ids::InputAddr;
use hotcold_profile::{Fingerprint, PRIVATE_WORD, Probe, Profile};
use rustix::process::geteuid;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

pub struct InstrumentedCopy {
    fingerprint: Fingerprint,
    original: PathBuf,
    instrumented: PathBuf,
    pub profile: PathBuf,
    /// The offset of the profile's `PRIVATE_WORD`. It is set during the training, to tell the counting code
    /// that nobody else will shorten this file.
    private_at: u64,
    /// Whether every run opens the profile, whichever functions it calls.
    always_counts: bool,
    /// Tells whether the copy and the profile were opened.
    opens: OpenTracker,
    folders: [Scratch; 2],
}

/// What a training left in one profile.
pub struct Counts {
    pub profile: Profile,
    pub copy_use: CopyUse,
    pub file: Unsaved,
}

impl InstrumentedCopy {
    /// The copy lies under `folder`, unless another user may have to reach it by its path.
    pub fn new(input: &Input, folder: &Path, selection: &Selection) -> Result<Self> {
        ensure_programs_run_in(folder)?;
        let shared = std::env::temp_dir();
        let is_shared = geteuid().is_root() && !mount::is_privileged() && ensure_programs_run_in(&shared).is_ok();
        let folders = [stand_in_folder(if is_shared { &shared } else { folder })?, Scratch::new(&shared)?];
        let instrumented = folders[0].path().join(input.path.file_name().unwrap_or_default());
        let profile = folders[1].path().join("profile");
        let (copy, blank, _) = instrument_file(input, &instrumented, &profile, selection)?;
        copy.finish()?;
        Pending::profile(&profile, 0o600, &blank)?.finish()?;
        let private_at = blank.words_offset + 8 * u64::from(PRIVATE_WORD);
        let marked = File::options().write(true).open(&profile).and_then(|file| file.write_all_at(&[1], private_at));
        marked.with_context(|| named(&profile))?;

        let counts_at_start =
            |file: LinkInfo| file.has_init || blank.has_probe(Probe::Entry { at: InputAddr::new(file.entry as u32) });
        Ok(Self {
            original: input.path.clone(),
            fingerprint: Fingerprint::of(&input.bytes),
            always_counts: LinkInfo::of(&input.bytes).is_some_and(counts_at_start),
            opens: OpenTracker::of([instrumented.as_path(), &profile]),
            instrumented,
            profile,
            private_at,
            folders,
        })
    }

    pub fn swap(&self) -> Swap<'_> {
        Swap { original: &self.original, stand_in: &self.instrumented }
    }

    pub fn empty_counts(&self) -> Counts {
        let file = Unsaved::new(Vec::new(), &self.original);
        Counts { profile: Profile::new(self.fingerprint), copy_use: CopyUse::Unopened, file }
    }

    pub fn collect(&self) -> Result<Counts> {
        let copy_use = match self.opens.opened()[..] {
            [false, _] if !self.instrumented.exists() => CopyUse::Removed,
            [false, _] => CopyUse::Unopened,
            [true, false] if self.always_counts => CopyUse::CutOff,
            _ => CopyUse::Opened,
        };
        let mut bytes = files::read_profile_bytes(&self.profile)?;
        bytes.get_mut(self.private_at as usize).into_iter().for_each(|mark| *mark = 0);
        let profile = Profile::parse(&bytes).with_context(|| named(&self.profile))?;
        if let Some(processes) = survivors::holding(&self.folders) {
            note(&format!(
                "{processes} outlived the training, and still has the slow instrumented copy of {}; \
                 stop it, and let the command do so next time, as its work from now on is not counted",
                named(&self.original)
            ));
        }
        Ok(Counts { profile, copy_use, file: Unsaved::new(bytes, &self.original) })
    }
}
