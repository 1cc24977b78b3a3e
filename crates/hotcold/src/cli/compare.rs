//! `hotcold compare`: reads the files to compare, and prints the verdict.

use crate::compare::comparison::{Comparison, Variant};
use crate::compare::timing::Method;
use crate::compare::verdict::{Finding, Verdict};
use crate::files::{Input, named};
use crate::sets::set::Set;
use crate::ui::output::Format;
use crate::ui::text::quoted;
use anyhow::{Result, bail, ensure};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

const EXAMPLES: &str = "Examples:
  hotcold compare ./server server.fast -- ./run-load-test.sh
  hotcold compare fast --output-file other.o -- clang++ -O2 -c other.cpp
  hotcold compare fast --side-by-side -- clang++ -O2 -c other.cpp -o -";

/// Run COMMAND on the original and the optimized files, and compare its output and its speed
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(override_usage = "hotcold compare [OPTIONS] <ORIGINAL> <OPTIMIZED>... -- <COMMAND>...
       hotcold compare [OPTIONS] <DIR> -- <COMMAND>...")]
pub struct Arguments {
    /// The file that COMMAND uses, or a folder that `hotcold optimize -o DIR -- COMMAND` made
    #[arg(value_name = "ORIGINAL|DIR")]
    original: PathBuf,
    /// Files that stand in for ORIGINAL
    optimized: Vec<PathBuf>,
    /// Start the runs together on one core, and compare processor time. It resolves 1 or 2% on a
    /// noisy machine, but the runs must not share a port or a file that they write
    #[arg(long)]
    side_by_side: bool,
    /// How often to time each
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(2..))]
    rounds: u16,
    /// Compare this file too, which COMMAND writes. May be repeated
    #[arg(long, value_name = "PATH", conflicts_with = "side_by_side")]
    output_file: Vec<PathBuf>,
    /// Runs many times, and gets each file in turn wherever it opens ORIGINAL. Or, write {} for that file
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub fn run(arguments: Arguments, format: Format) -> Result<()> {
    let Arguments { original, optimized, side_by_side, rounds, output_file, command } = arguments;
    let comparison = Comparison {
        command,
        variants: if optimized.is_empty() { of_set(&original)? } else { of_files(&original, &optimized)? },
        has_placeholder: !optimized.is_empty(),
        method: if side_by_side { Method::SideBySide } else { Method::InTurn },
        rounds: rounds.into(),
        output_files: output_file,
    };
    let outcome = comparison.run()?;
    let verdict = Verdict::new(&comparison, &outcome);
    let next = match (&verdict.findings[..], &optimized[..]) {
        ([_], []) if verdict.recommends(0) => {
            format!("Use it with:\n  hotcold run {} -- COMMAND\n", quoted(&original))
        }
        ([_], [file]) if verdict.recommends(0) => {
            format!("Use {} in place of {}.\n", quoted(file), quoted(&original))
        }
        _ => String::new(),
    };
    format.print(|| verdict.json(), || verdict.text() + &next)?;
    if verdict.findings.iter().any(|finding| matches!(finding, Finding::Differs(_))) {
        let doubt = if side_by_side { ", unless the runs disturbed each other side by side" } else { "" };
        bail!("the command behaves differently on an optimized file{doubt}");
    }
    Ok(())
}

fn of_files(original: &Path, optimized: &[PathBuf]) -> Result<Vec<Variant>> {
    let paths = [original].into_iter().chain(optimized.iter().map(PathBuf::as_path));
    paths.map(|path| Ok(Variant { name: named(path), files: vec![Input::open(path)?] })).collect()
}

fn of_set(folder: &Path) -> Result<Vec<Variant>> {
    ensure!(!folder.is_file(), "{}: name the optimized file after it, or give a folder", named(folder));
    let set = Set::open(folder)?;
    let (originals, optimized): (Vec<_>, Vec<_>) = set.usable().into_iter().unzip();
    ensure!(!originals.is_empty(), "{}: none of its files can be used any more; optimize again", named(folder));
    let variant = |name: String, paths: &[PathBuf]| -> Result<Variant> {
        Ok(Variant { name, files: paths.iter().map(|path| Input::open(path)).collect::<Result<_>>()? })
    };
    Ok(vec![variant("the originals".into(), &originals)?, variant(named(folder), &optimized)?])
}
