//! `hotcold check`.

use crate::files::{Input, named};
use crate::progress::during;
use crate::steps::print;
use crate::summary;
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

pub fn run(Arguments { original, output }: Arguments, json: bool) -> Result<()> {
    let (before, after) = (Input::open(&original)?, Input::open(&output)?);
    let checked = during("checking", || hotcold_check::check(&before.bytes, &after.bytes));
    let hotcold_check::Checked { functions, instructions } =
        checked.with_context(|| format!("{} against {}", named(&output), named(&original)))?;
    print(&match json {
        true => format!("{}\n", serde_json::json!({ "functions": functions, "instructions": instructions })),
        false => format!(
            "{} matches {}: {functions} functions, {instructions} instructions.\n",
            summary::quoted(&output),
            summary::quoted(&original)
        ),
    })
}
