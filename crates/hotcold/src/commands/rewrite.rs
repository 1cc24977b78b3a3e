//! `hotcold rewrite`.

use crate::cli::{Job, Tuning};
use crate::{profiles, steps};
use anyhow::Result;
use std::path::PathBuf;

/// Write a faster FILE, guided by a profile
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    job: Job,
    /// A profile of this very FILE
    #[arg(long, value_name = "P", required_unless_present = "all_functions")]
    profile: Option<PathBuf>,
    #[command(flatten)]
    tuning: Tuning,
}

pub fn run(Arguments { job, profile: path, tuning }: Arguments, json: bool) -> Result<()> {
    let (input, output) = steps::open(&job, path.as_deref().as_slice())?;
    let profile = path.as_deref().map(|path| profiles::load(path, &input)).transpose()?;
    steps::rewrite(&job, &input, &output, path.as_deref().zip(profile.as_ref()), &tuning.options(&job), json)
}
