//! The `hotcold` command.

mod cli;
mod commands;
mod files;
mod progress;
mod report;
mod train;

use clap::Parser;
use std::io::Write;
use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match commands::run(cli::Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // There is nobody left to tell if this fails.
            let _ = writeln!(std::io::stderr(), "hotcold: {}", report::one_line(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}
