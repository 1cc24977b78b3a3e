//! `hotcold run`.

use crate::launch::Launch;
use crate::overlay::{Overlay, Swap};
use crate::set::Set;
use crate::train::ensure_programs_run_in;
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
    /// It and its children get an optimized file wherever they open its original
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
    let overlay = Overlay::new(files.iter().map(|(original, stand_in)| Swap { original, stand_in }))?;
    Err(Launch::under(&command, overlay.read_only()).exec())
}
