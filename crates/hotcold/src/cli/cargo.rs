//! `cargo hotcold`: the arguments of the subcommand that `cargo-hotcold` runs.

use crate::cargo;
use crate::cargo::options::CargoOptions;
use crate::cargo::workload::Workload;
use crate::ui::output::Format;
use anyhow::Result;
use std::path::PathBuf;

const EXAMPLES: &str = "Examples:
  cargo hotcold run -- --input typical.txt
  cargo hotcold bench --workspace
  cargo hotcold build --bin server -- ./run-load-test.sh";

/// Build a Cargo package, train its programs, and leave them optimized in target/hotcold
#[derive(clap::Args)]
#[command(version, display_name = "cargo-hotcold", after_help = EXAMPLES, disable_help_subcommand = true)]
pub struct Arguments {
    #[command(subcommand)]
    workload: Workload,
    /// Compile with hotcold's LLVM plugin too: the path of libhotcold_llvm.so
    #[arg(long, value_name = "PATH", global = true)]
    plugin: Option<PathBuf>,
    #[command(flatten)]
    options: CargoOptions,
}

pub fn run(Arguments { workload, plugin, options }: Arguments, format: Format) -> Result<()> {
    cargo::run(&options, plugin.as_deref(), &workload, format)
}
