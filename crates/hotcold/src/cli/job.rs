//! The first and last steps of the subcommands that make one output of one file.

use super::options::Job;
use crate::files::{self, Input, linking, named};
use crate::rewriting::write::{write_debug_files, write_program};
use crate::ui::output::Format;
use crate::ui::progress::note;
use crate::ui::summary;
use crate::ui::summary_json::SummaryJson;
use anyhow::Result;
use hotcold_rewrite::Optimized;
use std::path::{Path, PathBuf};

/// Opens the input, and resolves the output's path, which must be neither the input nor one of `profiles`.
pub fn open(job: &Job, profiles: &[&Path]) -> Result<(Input, PathBuf)> {
    let input = Input::open(&job.file)?;
    input.ensure_no_checksum_file()?;
    Ok((input, files::destination(&job.output, &[&[job.file.as_path()], profiles].concat())?))
}

/// Writes the output and prints the summary.
pub fn deliver(job: &Job, input: &Input, output: &Path, optimized: Optimized, format: Format) -> Result<()> {
    let program = write_program(input, output, &optimized.image, true)?;
    write_debug_files(input, &optimized)?;
    program.finish()?;
    linking::lost_libraries(input, output).iter().for_each(|warning| note(warning));
    if let Some(link) = linking::link_at_risk(input, output) {
        note(&format!("the next ldconfig could point {} at {}, for every program", named(&link), named(&job.output)));
    }
    format.print_listing(&optimized.listing)?;
    let done = &optimized.summary;
    format.print(|| SummaryJson::new(done, &job.output), || summary::rewritten(done, &job.file, &job.output))
}
