//! `hotcold run`: runs a command with a set's files in place of their originals.

use crate::files::ensure_programs_run_in;
use crate::process::launch::Launch;
use crate::sets::set::Set;
use crate::stand_in::choice::launch_for_run;
use crate::stand_in::swap::Swap;
use anyhow::Result;
use std::ffi::OsString;
use std::path::PathBuf;

const EXAMPLES: &str = "Examples:
  hotcold run fast -- make -j8
  hotcold run fast -- bash";

/// Run any command on the optimized files in DIR, without touching the system's
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A folder that `hotcold optimize -o DIR -- COMMAND` made
    #[arg(value_hint = clap::ValueHint::DirPath)]
    dir: PathBuf,
    /// It and its children get an optimized file wherever they run or load its original
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// hotcold becomes the command, which so has its process id, streams, signals and exit status.
pub fn run(Arguments { dir, command }: Arguments) -> Result<()> {
    let set = Set::open(&dir)?;
    let files = set.usable();
    if files.is_empty() {
        return Err(Launch::plain(&command).exec());
    }
    ensure_programs_run_in(&dir)?;
    let swaps: Vec<Swap> = files.iter().map(|(original, stand_in)| Swap { original, stand_in }).collect();
    Err(launch_for_run(&command, &swaps)?.announce().exec())
}
