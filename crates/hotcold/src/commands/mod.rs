//! The subcommands, each with its arguments in a file of its own.

mod check;
mod instrument;
mod optimize;
mod report;
mod rewrite;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    Optimize(optimize::Arguments),
    Instrument(instrument::Arguments),
    Rewrite(rewrite::Arguments),
    Report(report::Arguments),
    Check(check::Arguments),
}

impl Command {
    pub fn run(self, json: bool) -> Result<()> {
        match self {
            Self::Optimize(arguments) => optimize::run(arguments, json),
            Self::Instrument(arguments) => instrument::run(arguments, json),
            Self::Rewrite(arguments) => rewrite::run(arguments, json),
            Self::Report(arguments) => report::run(arguments, json),
            Self::Check(arguments) => check::run(arguments, json),
        }
    }
}
