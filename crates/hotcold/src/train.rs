//! An instrumented copy that lives for one training, and the profile that it counts in.

use crate::files::{self, Input, Pending, Scratch, ensure_programs_run_in, named};
use crate::launch::{Launch, Trial, Way};
use crate::linking::Linking;
use crate::progress::note;
use crate::silence::Use;
use crate::stand_in::{self, Swap, mount};
use crate::unsaved::Unsaved;
use crate::watch::{Ending, Watch};
use crate::witness::Witness;
use crate::{steps, survivors};
use anyhow::{Context, Result};
use hotcold_profile::{Fingerprint, PRIVATE_WORD, Probe, Profile};
use hotcold_rewrite::Selection;
use rustix::process::geteuid;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, IsTerminal};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub fn announce(message: &str) {
    if io::stderr().is_terminal() {
        note(&format!("{message}; if the command is a server, end it with Ctrl-C"));
    }
}

/// Instruments some files, runs a command on them, and collects the counts.
///
/// The caller must keep the `Watch` until the counts are saved, so that no signal ends hotcold before that.
pub struct Training<'a> {
    watch: &'a mut Watch,
    /// Where the instrumented copies go.
    folder: &'a Path,
    trainees: Vec<Trainee>,
}

/// The result of a training, which has counts even if the command failed.
pub struct Trained {
    /// One for each file, in the order in which they were added.
    pub counted: Vec<Counted>,
    /// How the command ended, unless it could not be started or waited for.
    pub ending: Option<Ending>,
    /// Why nothing should be optimized by these counts.
    pub fault: Option<String>,
    pub way: Way,
    /// The originals that no stand-in reached, each with the reason.
    pub missed: Vec<(PathBuf, String)>,
}

impl<'a> Training<'a> {
    pub fn new(watch: &'a mut Watch, folder: &'a Path) -> Self {
        Self { watch, folder, trainees: Vec::new() }
    }

    /// Instruments a file. The file that matters most must be added first.
    ///
    /// The inner error concerns this file alone, so the training can go on without it.
    pub fn add(&mut self, input: &Input, selection: &Selection) -> Result<Result<()>> {
        let trainee = Trainee::new(input, self.folder, selection);
        self.watch.ensure_undisturbed()?;
        match trainee {
            Err(cause) if cause.is::<io::Error>() => Err(cause),
            trainee => Ok(trainee.map(|trainee| self.trainees.push(trainee))),
        }
    }

    /// Each original with its instrumented copy.
    pub fn swaps(&self) -> Vec<Swap<'_>> {
        self.trainees.iter().map(Trainee::swap).collect()
    }

    /// Prepares a command so that it gets the instrumented copies in place of the originals.
    pub fn launch(&self, words: &[OsString], has_placeholder: bool) -> Result<Launch> {
        let launch = Trial { words, swaps: &self.swaps(), has_placeholder, fits_in_place: true }.launch()?.announce();
        // A command that root starts may switch to another user, who must be able to count too. Only the
        // copy holds the profile's secret path, so this is safe as long as others cannot reach the copy.
        if geteuid().is_root() && launch.way != Way::OwnPath {
            for Trainee { profile, .. } in &self.trainees {
                fs::set_permissions(profile, Permissions::from_mode(0o666)).with_context(|| named(profile))?;
            }
        }
        Ok(launch)
    }

    /// Runs the command. It returns no error, so that no failure can drop what was counted.
    pub fn run(self, mut launch: Launch, stage: &str) -> Trained {
        announce(stage);
        let (way, missed) = (launch.way, std::mem::take(&mut launch.missed));
        let ending = launch.spawn().and_then(|child| self.watch.wait(child));
        let mut fault = Ending::fault_of(&ending);
        let mut counted = Vec::new();
        for trainee in self.trainees {
            counted.push(trainee.collect().unwrap_or_else(|error| {
                fault.get_or_insert(format!("{error:#}"));
                trainee.nothing()
            }));
        }
        Trained { counted, ending: ending.ok(), fault, way, missed }
    }
}

struct Trainee {
    fingerprint: Fingerprint,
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
    pub file: Unsaved,
}

impl Trainee {
    /// The copy lies under `folder`, unless another user may have to reach it by its path.
    fn new(input: &Input, folder: &Path, selection: &Selection) -> Result<Self> {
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
            fingerprint: Fingerprint::of(&input.bytes),
            always_counts: Linking::of(&input.bytes).is_some_and(counts_at_start),
            witness: Witness::of([instrumented.as_path(), &profile]),
            instrumented,
            profile,
            private_at,
            folders,
        })
    }

    fn swap(&self) -> Swap<'_> {
        Swap { original: &self.original, stand_in: &self.instrumented }
    }

    fn nothing(&self) -> Counted {
        let file = Unsaved::new(Vec::new(), &self.original);
        Counted { profile: Profile::new(self.fingerprint), usage: Use::Unopened, file }
    }

    fn collect(&self) -> Result<Counted> {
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
        Ok(Counted { profile, usage, file: Unsaved::new(bytes, &self.original) })
    }
}
