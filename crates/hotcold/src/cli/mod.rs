//! The command line. Each subcommand has its arguments and its steps in a file of its own.

mod cargo;
mod check;
mod compare;
mod completions;
mod convert;
mod doctor;
mod instrument;
mod job;
mod manual;
mod merge;
mod optimize;
mod options;
mod record;
mod report;
mod rewrite;
mod run;

use crate::bolt;
use crate::ui::output::Format;
use anyhow::Result;
use clap::{CommandFactory, Parser};
use std::num::NonZeroUsize;

const EXAMPLES: &str = "Examples:
  hotcold optimize -o fast -- clang++ -O2 -c main.cpp
  hotcold compare fast --output-file other.o -- clang++ -O2 -c other.cpp
  hotcold run fast -- make -j8

  hotcold optimize ./server -o server.fast -- ./run-load-test.sh
  hotcold optimize $(gcc -print-prog-name=cc1) -o cc1.fast -- make -j8

  hotcold instrument libfoo.so -o counting/libfoo.so --profile foo.profile
  LD_LIBRARY_PATH=counting ./run-tests
  hotcold rewrite libfoo.so --profile foo.profile -o fast/libfoo.so";

/// Makes an x86-64 Linux program or library faster, by separating the code that runs from the code
/// that does not.
#[derive(Parser)]
#[command(name = "hotcold", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print only the summary on standard output, as JSON
    #[arg(long, global = true)]
    json: bool,
    /// How many threads to use [default: one for each processor]
    #[arg(long, global = true, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

/// Runs the subcommand that this process's arguments name.
pub fn main() -> Result<()> {
    let Cli { command, json: is_json, threads } = Cli::parse_from(bolt::command_line());
    // `run` only starts its command, and must be quick about it.
    if let Some(threads) = threads.filter(|_| !matches!(command, Command::Run(_))) {
        rayon::ThreadPoolBuilder::new().num_threads(threads.get()).build_global()?;
    }
    command.run(if is_json { Format::Json } else { Format::Text })
}

#[derive(clap::Subcommand)]
enum Command {
    Optimize(optimize::Arguments),
    Compare(compare::Arguments),
    Run(run::Arguments),
    Cargo(cargo::Arguments),
    Instrument(instrument::Arguments),
    Record(record::Arguments),
    Merge(merge::Arguments),
    Rewrite(rewrite::Arguments),
    Report(report::Arguments),
    Convert(convert::Arguments),
    Check(check::Arguments),
    Doctor(doctor::Arguments),
    Completions(completions::Arguments),
    Manual(manual::Arguments),
    #[command(flatten)]
    Bolt(bolt::Tool),
}

impl Command {
    fn run(self, format: Format) -> Result<()> {
        match self {
            Self::Optimize(arguments) => optimize::run(arguments, format),
            Self::Compare(arguments) => compare::run(arguments, format),
            Self::Run(arguments) => run::run(arguments),
            Self::Cargo(arguments) => cargo::run(arguments, format),
            Self::Instrument(arguments) => instrument::run(arguments, format),
            Self::Record(arguments) => record::run(arguments, format),
            Self::Merge(arguments) => merge::run(arguments, format),
            Self::Rewrite(arguments) => rewrite::run(arguments, format),
            Self::Report(arguments) => report::run(arguments, format),
            Self::Convert(arguments) => convert::run(arguments, format),
            Self::Bolt(tool) => tool.run(format, &|words| Cli::try_parse_from(words)?.command.run(format)),
            Self::Check(arguments) => check::run(arguments, format),
            Self::Doctor(arguments) => doctor::run(arguments, format),
            Self::Completions(arguments) => completions::run(arguments, Cli::command()),
            Self::Manual(arguments) => manual::run(arguments, Cli::command()),
        }
    }
}
