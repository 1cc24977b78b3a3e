//! `hotcold completions`: prints a shell's completion script.

use crate::ui::output::print;
use anyhow::Result;

const EXAMPLES: &str = "Examples:
  source <(hotcold completions bash)
  hotcold completions fish > ~/.config/fish/completions/hotcold.fish";

/// Print the script with which a shell completes hotcold's commands and options
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    shell: clap_complete::Shell,
}

pub fn run(Arguments { shell }: Arguments, mut cli: clap::Command) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, "hotcold", &mut script);
    print(&String::from_utf8(script)?)
}
