//! `hotcold instrument`.

use crate::cli::Job;
use crate::{files, steps, summary};
use anyhow::Result;
use std::path::PathBuf;

const EXAMPLES: &str = "Examples:
  hotcold instrument ./server -o server.counting --profile server.profile";

/// Write a copy of FILE that adds to a profile whenever it runs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    job: Job,
    /// The profile to create
    #[arg(long, value_name = "P")]
    profile: PathBuf,
}

pub fn run(Arguments { job, profile }: Arguments, json: bool) -> Result<()> {
    let (input, output) = steps::open(&job, &[&profile])?;
    let done =
        steps::instrument(&input, &output, &files::profile_destination(&profile, &[&job.file])?, &job.selection())?;
    steps::print(&if json {
        format!("{}\n", summary::json(&done, &job.output))
    } else {
        summary::instrumented(&done, &job.file, &job.output, &profile)
    })
}
