//! `hotcold rewrite`: optimizes a file by a profile that exists already.

use super::job;
use super::options::{Job, Tuning};
use crate::profiles::other_build::ProfileSource;
use crate::rewriting::optimize::optimize_file;
use crate::ui::output::Format;
use anyhow::Result;
use std::path::PathBuf;

const EXAMPLES: &str = "Examples:
  hotcold rewrite ./server --profile server.profile -o server.fast
  hotcold rewrite ./server --all-functions --split-strategy all -o server.stressed";

/// Write a faster FILE, guided by a profile
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    job: Job,
    /// A profile of this very FILE: hotcold's own, perf.data, or BOLT's .fdata or pre-aggregated text
    #[arg(long, value_name = "P", required_unless_present = "all_functions")]
    profile: Option<PathBuf>,
    #[command(flatten)]
    origin: ProfileSource,
    #[command(flatten)]
    tuning: Tuning,
}

pub fn run(Arguments { job, profile: path, origin, tuning }: Arguments, format: Format) -> Result<()> {
    let (input, output) = job::open(&job, &path.as_deref().into_iter().chain(origin.path()).collect::<Vec<_>>())?;
    let (profile, matched) = path.as_deref().map(|path| origin.load(path, &input)).transpose()?.unzip();
    let mut optimized =
        optimize_file(&input, Some(&output), path.as_deref().zip(profile.as_ref()), &tuning.options(&job))?;
    optimized.summary.matched = matched.flatten();
    job::deliver(&job, &input, &output, optimized, format)
}
