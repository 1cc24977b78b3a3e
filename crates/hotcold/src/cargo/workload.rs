//! The command that trains a package: `cargo run`, `cargo test`, `cargo bench`, or any other.

use super::builds::Builds;
use super::options::{CargoOptions, Harnesses};
use super::program::Program;
use crate::process::launch::Launch;
use anyhow::Result;
use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Workload {
    /// Train with `cargo run`
    Run {
        /// Arguments for the program
        #[arg(trailing_var_arg = true)]
        arguments: Vec<OsString>,
    },
    /// Train with `cargo test`
    Test(Harnesses),
    /// Train with `cargo bench`
    Bench(Harnesses),
    /// Train with any command
    Build {
        /// It finds the programs in PATH, and C libraries in LD_LIBRARY_PATH
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
}

impl Workload {
    pub fn harnesses(&self) -> Option<(&'static str, &Harnesses)> {
        match self {
            Self::Test(harnesses) => Some(("test", harnesses)),
            Self::Bench(harnesses) => Some(("bench", harnesses)),
            Self::Run { .. } | Self::Build { .. } => None,
        }
    }

    pub fn launch(&self, builds: &Builds, options: &CargoOptions, programs: &[Program]) -> Result<Launch> {
        let (subcommand, words, arguments) = match self {
            Self::Run { arguments } => ("run", options.programs(), arguments),
            Self::Test(harnesses) => ("test", harnesses.words(), &harnesses.arguments),
            Self::Bench(harnesses) => ("bench", harnesses.words(), &harnesses.arguments),
            Self::Build { command } => {
                let mut launch = Launch::plain(command);
                for variable in ["PATH", "LD_LIBRARY_PATH"] {
                    let own = programs.iter().filter_map(|program| program.built.parent().map(PathBuf::from));
                    let others = env::var_os(variable).filter(|folders| !folders.is_empty());
                    launch.command.env(variable, env::join_paths(own.chain(others.iter().flat_map(env::split_paths)))?);
                }
                return Ok(launch);
            }
        };
        let mut command = builds.command(subcommand);
        command.args(words).arg("--").args(arguments);
        Ok(Launch::from(command))
    }
}
