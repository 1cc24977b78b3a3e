//! An instrumented copy that lives for one training, and the profile that it counts in.

use crate::files::{Input, Pending, named};
use crate::overlay::Swap;
use crate::progress::note;
use crate::steps;
use anyhow::{Context, Result, ensure};
use hotcold_rewrite::Selection;
use rustix::fs::{StatVfsMountFlags, statvfs};
use std::fs::{self, Permissions};
use std::io::{self, IsTerminal};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use tempfile::{TempDir, TempPath};

/// The command may become another user, who must reach what lies in it. Nobody can list it.
pub fn passable_folder(parent: &Path) -> Result<TempDir> {
    let folder = tempfile::Builder::new().prefix(".hotcold-").tempdir_in(parent).with_context(|| named(parent))?;
    fs::set_permissions(folder.path(), Permissions::from_mode(0o711))?;
    Ok(folder)
}

pub fn ensure_programs_run_in(folder: &Path) -> Result<()> {
    let is_barred = statvfs(folder).is_ok_and(|system| system.f_flag.contains(StatVfsMountFlags::NOEXEC));
    ensure!(!is_barred, "{}: programs cannot run from its file system, which is mounted noexec", named(folder));
    Ok(())
}

pub fn announce(message: &str) {
    if io::stderr().is_terminal() {
        note(&format!("{message}; if the command is a server, end it with Ctrl-C"));
    }
}

pub struct Trainee {
    original: PathBuf,
    instrumented: PathBuf,
    /// Only those who can read the instrumented file learn its name.
    profile: TempPath,
    program_folder: TempDir,
    profile_folder: TempDir,
}

impl Trainee {
    /// The copy lies under `folder`.
    pub fn new(input: &Input, folder: &Path, selection: &Selection) -> Result<Self> {
        ensure_programs_run_in(folder)?;
        let (program_folder, profile_folder) = (passable_folder(folder)?, passable_folder(&std::env::temp_dir())?);
        let instrumented = program_folder.path().join(input.path.file_name().unwrap_or_default());
        let profile = tempfile::Builder::new().rand_bytes(24).tempfile_in(profile_folder.path())?.into_temp_path();
        steps::instrument(input, &instrumented, &profile, selection)?;
        fs::set_permissions(&profile, Permissions::from_mode(0o666))?;
        Ok(Self { original: input.path.clone(), instrumented, profile, program_folder, profile_folder })
    }

    pub fn swap(&self) -> Swap<'_> {
        Swap { original: &self.original, stand_in: &self.instrumented }
    }

    /// A training may have been long, so the counts are not lost even if this fails.
    pub fn keep_profile(self, path: &Path) -> Result<()> {
        let Self { profile, program_folder, profile_folder, .. } = self;
        drop(program_folder);
        let saved = Pending::write(path, 0o666, |file| io::copy(&mut fs::File::open(&profile)?, file).map(drop));
        if let Err(error) = saved.and_then(Pending::finish) {
            let (profile, _) = (profile.keep()?, profile_folder.keep());
            return Err(error.context(format!("the profile stays at {}", named(&profile))));
        }
        Ok(())
    }
}
