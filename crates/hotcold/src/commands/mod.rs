//! The subcommands, each with its arguments in a file of its own.

mod cargo;
mod check;
mod compare;
mod completions;
mod convert;
mod doctor;
mod instrument;
mod manual;
mod merge;
mod optimize;
mod record;
mod report;
mod rewrite;
mod run;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {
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
    Bolt(crate::bolt::Tool),
}

impl Command {
    pub fn run(self, json: bool) -> Result<()> {
        match self {
            Self::Optimize(arguments) => optimize::run(arguments, json),
            Self::Compare(arguments) => compare::run(arguments, json),
            Self::Run(arguments) => run::run(arguments),
            Self::Cargo(arguments) => cargo::run(arguments, json),
            Self::Instrument(arguments) => instrument::run(arguments, json),
            Self::Record(arguments) => record::run(arguments, json),
            Self::Merge(arguments) => merge::run(arguments, json),
            Self::Rewrite(arguments) => rewrite::run(arguments, json),
            Self::Report(arguments) => report::run(arguments, json),
            Self::Convert(arguments) => convert::run(arguments, json),
            Self::Bolt(tool) => tool.run(json),
            Self::Check(arguments) => check::run(arguments, json),
            Self::Doctor(arguments) => doctor::run(arguments, json),
            Self::Completions(arguments) => completions::run(arguments),
            Self::Manual(arguments) => manual::run(arguments),
        }
    }
}
