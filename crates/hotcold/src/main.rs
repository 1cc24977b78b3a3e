//! The `hotcold` command.

mod bolt;
mod cargo;
mod cli;
mod commands;
mod compare;
mod files;
mod found;
mod launch;
mod linking;
mod profiles;
mod progress;
mod proof;
mod replay;
mod sampled;
mod set;
mod silence;
mod stale;
mod stand_in;
mod steps;
mod summary;
mod survivors;
mod train;
mod unsaved;
mod watch;
mod witness;

use clap::Parser;
use std::io::Write;
use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    if files::act_as_janitor() {
        return ExitCode::SUCCESS;
    }
    match run(cli::Cli::parse_from(bolt::command_line())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // There is nobody left to tell if this fails.
            let _ = writeln!(std::io::stderr(), "hotcold: {}", summary::one_line(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn run(cli: cli::Cli) -> anyhow::Result<()> {
    // `run` only starts its command, and must be quick about it.
    if let Some(threads) = cli.threads.filter(|_| !matches!(cli.command, commands::Command::Run(_))) {
        rayon::ThreadPoolBuilder::new().num_threads(threads.get()).build_global()?;
    }
    cli.command.run(cli.json)
}
