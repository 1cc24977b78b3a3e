//! `hotcold instrument`: writes an instrumented copy, and creates its profile.

use super::job;
use super::options::Job;
use crate::files::{self, Pending, named};
use crate::rewriting::instrument::{ensure_fit_for_instrumented, instrument_file};
use crate::ui::output::Format;
use crate::ui::progress::note;
use crate::ui::summary;
use crate::ui::summary_json::SummaryJson;
use anyhow::Result;
use hotcold_profile::Blank;
use std::path::{Path, PathBuf};

const EXAMPLES: &str = "Examples:
  hotcold instrument ./server -o server.counting --profile server.profile";

/// Write a copy of FILE that adds to a profile whenever it runs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    job: Job,
    /// The profile to create, or to go on with
    #[arg(long, value_name = "P")]
    profile: PathBuf,
}

pub fn run(Arguments { job, profile }: Arguments, format: Format) -> Result<()> {
    let (input, output) = job::open(&job, &[&profile])?;
    let place = files::profile_destination(&profile, &[&job.file])?;
    ensure_fit_for_instrumented(&input, &output)?;
    let (copy, blank, done) = instrument_file(&input, &output, &place, &job.selection())?;
    if is_of(&place, &blank) {
        if files::holds_counts(&place) {
            note(&format!(
                "{} keeps its counts, and runs add to them; remove it first to start afresh",
                named(&profile)
            ));
        }
    } else {
        let fresh = Pending::profile(&place, files::mode_of_data_from(&[&job.file]), &blank)?;
        files::set_counts_aside(&place)?;
        fresh.finish()?;
    }
    copy.finish()?;
    format.print(
        || SummaryJson::new(&done, &job.output),
        || summary::instrumented(&done, &job.file, &job.output, &profile),
    )
}

/// Whether the new copy can count in the profile that is there.
fn is_of(profile: &Path, blank: &Blank) -> bool {
    let fits = |bytes: Vec<u8>| bytes.len() as u64 >= blank.file_bytes && bytes.starts_with(&blank.description);
    files::read_profile_bytes(profile).is_ok_and(fits)
}
