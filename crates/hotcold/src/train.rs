//! An instrumented copy that lives for one training, and the profile that it counts in.

use crate::files::{self, Input, Pending, Scratch, ensure_programs_run_in, named};
use crate::launch::{Launch, Trial, Way};
use crate::linking::Linking;
use crate::progress::note;
use crate::silence::Use;
use crate::stand_in::{self, Swap, mount};
use crate::witness::Witness;
use crate::{steps, survivors};
use anyhow::{Context, Error, Result};
use hotcold_profile::{PRIVATE_WORD, Probe, Profile};
use hotcold_rewrite::Selection;
use rustix::process::geteuid;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub fn announce(message: &str) {
    if io::stderr().is_terminal() {
        note(&format!("{message}; if the command is a server, end it with Ctrl-C"));
    }
}

/// The command on the instrumented copies, of which the first matters most.
pub fn launch(words: &[OsString], trainees: &[Trainee], has_placeholder: bool) -> Result<Launch> {
    let swaps: Vec<Swap> = trainees.iter().map(Trainee::swap).collect();
    let launch = Trial { words, swaps: &swaps, has_placeholder, fits_in_place: true }.launch()?.announce();
    // A command of root's may become another user. Only the copy gives the profile's path away, so
    // the profile is safe while others cannot reach the copy.
    if geteuid().is_root() && launch.way != Way::OwnPath {
        for Trainee { profile, .. } in trainees {
            fs::set_permissions(profile, Permissions::from_mode(0o666)).with_context(|| named(profile))?;
        }
    }
    Ok(launch)
}

pub struct Trainee {
    original: PathBuf,
    instrumented: PathBuf,
    profile: PathBuf,
    /// Where the profile has its `PRIVATE_WORD`.
    private_at: u64,
    /// Whether every run opens the profile, whichever functions it calls.
    always_counts: bool,
    /// Of the copy and the profile.
    witness: Witness,
    folders: [Scratch; 2],
}

/// What a training left in one profile.
pub struct Counted {
    pub profile: Profile,
    pub usage: Use,
    bytes: Vec<u8>,
    mode: u32,
}

impl Trainee {
    /// The copy lies under `folder`, unless another user may have to reach it by its path.
    pub fn new(input: &Input, folder: &Path, selection: &Selection) -> Result<Self> {
        ensure_programs_run_in(folder)?;
        let shared = std::env::temp_dir();
        let is_shared = geteuid().is_root() && !mount::is_privileged() && ensure_programs_run_in(&shared).is_ok();
        let folders = [stand_in::folder(if is_shared { &shared } else { folder })?, Scratch::new(&shared)?];
        let instrumented = folders[0].path().join(input.path.file_name().unwrap_or_default());
        let profile = folders[1].path().join("profile");
        let (copy, blank, _) = steps::instrument(input, &instrumented, &profile, selection)?;
        copy.finish()?;
        Pending::profile(&profile, 0o600, &blank)?.finish()?;
        let private_at = blank.words_offset + 8 * u64::from(PRIVATE_WORD);
        let marked = File::options().write(true).open(&profile).and_then(|file| file.write_all_at(&[1], private_at));
        marked.with_context(|| named(&profile))?;

        let counts_at_start = |file: Linking| file.has_init || blank.has_probe(Probe::Entry { at: file.entry as u32 });
        Ok(Self {
            original: input.path.clone(),
            always_counts: Linking::of(&input.bytes).is_some_and(counts_at_start),
            witness: Witness::of([instrumented.as_path(), &profile]),
            instrumented,
            profile,
            private_at,
            folders,
        })
    }

    pub fn swap(&self) -> Swap<'_> {
        Swap { original: &self.original, stand_in: &self.instrumented }
    }

    pub fn finish(self) -> Result<Counted> {
        let usage = match self.witness.opened()[..] {
            [false, _] => Use::Unopened,
            [true, false] if self.always_counts => Use::CutOff,
            _ => Use::Opened,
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
        Ok(Counted { profile, usage, bytes, mode: files::mode_of_data_from(&[&self.original]) })
    }
}

impl Counted {
    pub fn keep(&self, path: &Path) -> Result<()> {
        self.write(path).map_err(|error| self.rescue(error))
    }

    /// The counts that are at `path` get another name first.
    pub fn keep_beside_earlier(&self, path: &Path) -> Result<()> {
        files::set_counts_aside(path).and_then(|()| self.write(path)).map_err(|error| self.rescue(error))
    }

    fn write(&self, path: &Path) -> Result<()> {
        Pending::data(path, self.mode, &self.bytes)?.finish()
    }

    /// A training may have been long, so the counts are not lost even if they cannot go where they should.
    fn rescue(&self, error: Error) -> Error {
        let rescue = || -> io::Result<PathBuf> {
            let mut file = tempfile::Builder::new().prefix("hotcold-").suffix(".profile").tempfile()?;
            file.write_all(&self.bytes)?;
            Ok(file.keep()?.1)
        };
        match rescue() {
            Ok(rescued) => error.context(format!("the profile stays at {}", named(&rescued))),
            Err(_) => error,
        }
    }
}
