//! `hotcold optimize`: instrument, train and rewrite in one go.

use crate::cli::{Job, Narrowing, Tuning};
use crate::files::{self, Input, named};
use crate::found::Search;
use crate::launch::Launch;
use crate::train::{self, Trainee};
use crate::watch::Watch;
use crate::witness::Witness;
use crate::{silence, steps};
use anyhow::{Result, anyhow, ensure};
use hotcold_profile::Profile;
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

pub fn run(arguments: Arguments, json: bool) -> Result<()> {
    let Arguments { file, output, profile, min_share, command, narrowing, tuning } = arguments;
    let options = tuning.options_for(narrowing.selection());
    let Some(file) = file else {
        let least_share = f64::from(min_share) / 100.0;
        return Search { folder: &output, command: &command, least_share, options, json }.run();
    };
    let job = Job { file, output, narrowing };
    let path = profile.unwrap_or_else(|| job.output.with_added_extension("profile"));
    let (input, output) = steps::open(&job, &[&path])?;
    let profile = train(&job, &input, &output, &path, &command, json)?;
    steps::rewrite(&job, &input, &output, Some((&path, &profile)), &options, json)
}

/// Runs the command on an instrumented copy. Once it has started, the profile is kept at `path` whatever happens.
fn train(job: &Job, input: &Input, output: &Path, path: &Path, command: &[OsString], json: bool) -> Result<Profile> {
    let kept = files::profile_destination(path, &[&job.file])?;
    let mut watch = Watch::new()?;
    let trainee = Trainee::new(input, output.parent().unwrap_or(output), &job.selection())?;
    watch.ensure_undisturbed()?;
    train::announce("training");
    let launch = Launch::with_file(command, trainee.swap())?.keep_off_stdout(json);
    let witness = Witness::of([trainee.swap().stand_in]);
    let ending = watch.wait(launch.spawn()?);
    trainee.keep_profile(&kept)?;
    let nothing_written = |cause: String| anyhow!("{cause}, so nothing was written; the profile is {}", named(path));
    if let Some(fault) = ending?.fault() {
        return Err(nothing_written(fault));
    }
    let profile = files::read_profile(&kept)?;
    ensure!(!profile.is_empty(), nothing_written(silence::cause(input, &job.selection(), witness.opened()[0])));
    Ok(profile)
}
