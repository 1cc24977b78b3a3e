//! `hotcold check`: runs the checker on an output that exists already.

use crate::files::{Input, named};
use crate::ui::output::Format;
use crate::ui::progress::during;
use crate::ui::text::quoted;
use anyhow::{Context, Result};
use std::path::PathBuf;

const EXAMPLES: &str = "Examples:
  hotcold check ./server server.fast";

/// Verify that a file which hotcold wrote does what its original does
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    original: PathBuf,
    output: PathBuf,
}

#[derive(serde::Serialize)]
struct CheckJson {
    functions: usize,
    instructions: u64,
}

pub fn run(Arguments { original, output }: Arguments, format: Format) -> Result<()> {
    let (before, after) = (Input::open(&original)?, Input::open(&output)?);
    let checked = during("checking", || hotcold_check::check(&before.bytes, &after.bytes));
    let hotcold_check::Checked { functions, instructions } =
        checked.with_context(|| format!("{} against {}", named(&output), named(&original)))?;
    let (output, original) = (quoted(&output), quoted(&original));
    format.print(
        || CheckJson { functions, instructions },
        || format!("{output} matches {original}: {functions} functions, {instructions} instructions.\n"),
    )
}
