//! `hotcold optimize`: instrument, train and rewrite in one go.

use crate::cli::{Job, Tuning};
use crate::files::{self, Input, Pending, named};
use crate::progress::note;
use crate::steps::{self, instrument};
use crate::train::{self, Ending};
use anyhow::{Context, Result, anyhow, ensure};
use hotcold_profile::Profile;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Instrument FILE, run COMMAND once to train it, and rewrite it
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    job: Job,
    /// Where to keep the profile [default: OUT.profile]
    #[arg(long, value_name = "P")]
    profile: Option<PathBuf>,
    #[command(flatten)]
    tuning: Tuning,
    /// Runs unchanged, and gets the instrumented file wherever it opens FILE. Or, write {} for that file
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub fn run(Arguments { job, profile, tuning, command }: Arguments, json: bool) -> Result<()> {
    let path = profile.unwrap_or_else(|| job.output.with_added_extension("profile"));
    let (input, output) = steps::open(&job, &[&path])?;
    let profile = train(&job, &input, &output, &path, &command, json)?;
    steps::rewrite(&job, &input, &output, Some((&path, &profile)), &tuning.options(&job), json)
}

/// Runs the command on an instrumented copy. The profile is kept at `path` whatever happens.
fn train(job: &Job, input: &Input, output: &Path, path: &Path, command: &[OsString], json: bool) -> Result<Profile> {
    let kept = files::profile_destination(path, &[&job.file])?;
    // The command may become another user, who must reach the profile. Nobody can list the
    // folders, so only those who can read the instrumented file learn the profile's name.
    let folder = |parent: &Path| -> Result<_> {
        let folder = tempfile::Builder::new().prefix(".hotcold-").tempdir_in(parent).with_context(|| named(parent))?;
        fs::set_permissions(folder.path(), Permissions::from_mode(0o711))?;
        Ok(folder)
    };
    let (program_folder, profile_folder) = (folder(output.parent().unwrap_or(output))?, folder(&std::env::temp_dir())?);
    let instrumented = program_folder.path().join(job.file.file_name().unwrap_or_default());
    let live = tempfile::Builder::new().rand_bytes(24).tempfile_in(profile_folder.path())?.into_temp_path();
    instrument(input, &instrumented, &live, &job.selection())?;
    fs::set_permissions(&live, Permissions::from_mode(0o666))?;

    if io::IsTerminal::is_terminal(&io::stderr()) {
        note("training; if the command is a server, end it with Ctrl-C");
    }
    let ending = train::run(command, &job.file, &instrumented, json);
    drop(program_folder);
    let saved = Pending::write(&kept, 0o666, |file| io::copy(&mut fs::File::open(&live)?, file).map(drop))
        .and_then(Pending::finish);
    if let Err(error) = saved {
        let (live, _) = (live.keep()?, profile_folder.keep());
        return Err(error.context(format!("the profile stays at {}", named(&live))));
    }
    let nothing_written = |cause: String| anyhow!("{cause}, so nothing was written; the profile is {}", named(path));
    match ending? {
        Ending::Failed(status) => return Err(nothing_written(format!("the command failed ({status})"))),
        Ending::Terminated => return Err(nothing_written("the training was terminated".into())),
        Ending::Succeeded | Ending::Interrupted => {}
    }
    let profile = files::read_profile(&kept)?;
    ensure!(!profile.is_empty(), nothing_written(format!("the command never ran {}", named(&job.file))));
    Ok(profile)
}
