//! `hotcold manual`: one page for all subcommands, made of their `--help`.

use crate::ui::output::print;
use anyhow::Result;
use roff::{Roff, bold, italic, roman};

const EXAMPLES: &str = "Examples:
  hotcold manual | man -l -";

/// Print the manual page
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {}

pub fn run(Arguments {}: Arguments, cli: clap::Command) -> Result<()> {
    let mut top = cli.disable_help_subcommand(true);
    top.build();
    let mut page = Roff::new();
    page.control("TH", ["HOTCOLD", "1", "\"\"", concat!("hotcold ", env!("CARGO_PKG_VERSION"))]);
    page.control("SH", ["NAME"]).text([roman(concat!("hotcold - ", env!("CARGO_PKG_DESCRIPTION")))]);
    page.control("SH", ["DESCRIPTION"]);
    describe(&mut page, &mut top, &[]);
    page.control("SH", ["COMMANDS"]);
    describe_subcommands(&mut page, &mut top, "hotcold");
    page.control("SH", ["EXIT STATUS"]);
    page.text([roman("0 on success, 1 after an error, and 2 for a wrong command line. run gives its command's.")]);
    print(&page.render())
}

fn describe_subcommands(page: &mut Roff, parent: &mut clap::Command, name: &str) {
    let common = parent.get_arguments().filter(|argument| argument.is_global_set() || argument.get_id() == "help");
    let inherited: Vec<_> = common.map(|argument| argument.get_id().clone()).collect();
    for command in parent.get_subcommands_mut().filter(|command| !command.is_hide_set()) {
        let name = format!("{name} {}", command.get_name());
        page.control("SS", [name.as_str()]);
        describe(page, command, &inherited);
        describe_subcommands(page, command, &name);
    }
}

fn describe(page: &mut Roff, command: &mut clap::Command, inherited: &[clap::Id]) {
    let usage = command.render_usage().to_string();
    verbatim(page, usage.trim_start_matches("Usage:").lines().map(str::trim));
    let about = command.get_long_about().or(command.get_about());
    page.control("PP", []).text([roman(about.map(ToString::to_string).unwrap_or_default())]);
    let is_own = |argument: &&clap::Arg| !inherited.contains(argument.get_id());
    for argument in command.get_arguments().filter(|argument| !argument.is_hide_set()).filter(is_own) {
        let short = argument.get_short().map(|letter| format!("-{letter}, ")).unwrap_or_default();
        page.control("TP", []).text([bold(short + &argument.to_string())]);
        let help = argument.get_long_help().or(argument.get_help()).map(ToString::to_string).unwrap_or_default();
        let defaults = argument.get_default_values().iter().filter(|_| argument.get_action().takes_values());
        page.text([roman(defaults.fold(help, |help, value| format!("{help} [default: {}]", value.display())))]);
        for value in argument.get_possible_values().iter().filter(|_| argument.get_action().takes_values()) {
            let help = value.get_help().map(|help| format!(": {help}")).unwrap_or_default();
            page.control("br", []).text([italic(value.get_name()), roman(help)]);
        }
    }
    if let Some(examples) = command.get_after_help() {
        verbatim(page, examples.to_string().lines());
    }
}

fn verbatim<'a>(page: &mut Roff, lines: impl Iterator<Item = &'a str>) {
    page.control("PP", []).control("nf", []);
    for line in lines {
        page.text([roman(line)]);
    }
    page.control("fi", []);
}
