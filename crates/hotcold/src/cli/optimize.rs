//! `hotcold optimize`: instrument, train and rewrite in one go.

use super::job;
use super::options::{Job, Narrowing, Tuning};
use crate::discover::discovery::Discovery;
use crate::files::{self, Input, named};
use crate::process::signals::SignalGuard;
use crate::rewriting::optimize::optimize_file;
use crate::training::copy::Counts;
use crate::training::no_counts;
use crate::training::session::{Trained, Training};
use crate::ui::output::Format;
use anyhow::{Result, anyhow, bail};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

const EXAMPLES: &str = "Examples:
  hotcold optimize -o fast -- clang++ -O2 -c main.cpp
  hotcold optimize ./server -o server.fast -- ./run-load-test.sh
  hotcold optimize ./server -o server.fast -- {} --port 8080";

/// Optimize FILE, or all the files in which COMMAND spends its time, with COMMAND as the training
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(override_usage = "hotcold optimize [OPTIONS] -o <DIR> -- <COMMAND>...
       hotcold optimize [OPTIONS] <FILE> -o <OUT> -- <COMMAND>...")]
#[command(mut_group("Narrowing", |group| group.requires("file")))]
pub struct Arguments {
    /// An executable or a shared library; it is never changed. Without it, COMMAND runs twice: first to find the files
    file: Option<PathBuf>,
    /// The file to write or, without FILE, the folder
    #[arg(short, long, value_name = "OUT|DIR")]
    output: PathBuf,
    /// Where to keep FILE's profile [default: OUT.profile]
    #[arg(long, value_name = "P", requires = "file")]
    profile: Option<PathBuf>,
    /// Without FILE, leave out the files that take less of the time than this
    #[arg(long, value_name = "PERCENT", default_value_t = 2, conflicts_with = "file")]
    #[arg(value_parser = clap::value_parser!(u8).range(..=100))]
    min_share: u8,
    /// Runs unchanged, and gets the instrumented file wherever it opens FILE. Or, write {} for that file
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    narrowing: Narrowing,
    #[command(flatten)]
    tuning: Tuning,
}

pub fn run(arguments: Arguments, format: Format) -> Result<()> {
    let Arguments { file, output, profile, min_share, command, narrowing, tuning } = arguments;
    let options = tuning.options_for(narrowing.selection());
    let Some(file) = file else {
        let least_share = f64::from(min_share) / 100.0;
        return Discovery { folder: &output, command: &command, least_share, options, format }.run();
    };
    let job = Job { file, output, narrowing };
    let is_named = profile.is_some();
    let path = profile.unwrap_or_else(|| job.output.with_added_extension("profile"));
    let (input, output) = job::open(&job, &[&path])?;
    let place = files::profile_destination(&path, &[&job.file])?;
    files::Pending::ensure_possible(&place)?;
    let mut guard = SignalGuard::new()?;
    let (counted, fault) = train(&job, &input, &output, &command, &mut guard, format)?;
    if let Some(fault) = fault {
        if counted.profile.is_empty() {
            bail!("{fault}, so nothing was written");
        }
        let kept = counted.file.save_after_failure(&path, &place)?;
        bail!("{fault}, so nothing was written; the profile is {}", named(&kept));
    }
    let earlier = counted.file.save_for_output(&place, !is_named && files::is_trained_for(&place, &output))?;
    guard.ensure_no_signal().map_err(|stop| anyhow!("{stop}; the profile is {}", named(&path)))?;
    drop(guard);
    let optimized = optimize_file(&input, Some(&output), Some((&path, &counted.profile)), &options)?;
    job::deliver(&job, &input, &output, optimized, format)?;
    earlier.discard()?;
    if !is_named {
        files::mark_as_trained_for(&place, &output);
    }
    Ok(())
}

/// Runs the command on an instrumented copy. Also returns why the training is of no use, if so.
fn train(
    job: &Job,
    input: &Input,
    output: &Path,
    command: &[OsString],
    guard: &mut SignalGuard,
    format: Format,
) -> Result<(Counts, Option<String>)> {
    let mut training = Training::new(guard, output.parent().unwrap_or(output));
    training.add(input, &job.selection())??;
    let launch = training.launch(command, true)?.keep_off_stdout(format);
    let Trained { mut counted, fault, mechanism, .. } = training.run(launch, "training");
    let (counted, file) = (counted.remove(0), named(&job.file));
    let idle =
        || counted.profile.is_empty().then(|| no_counts::cause(input, &job.selection(), counted.copy_use, mechanism));
    let changed = input.has_changed().then(|| format!("{file} was changed or replaced during the training"));
    let fault = fault.or(changed).or_else(idle);
    Ok((counted, fault))
}
