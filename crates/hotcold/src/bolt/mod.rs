//! BOLT's three commands, as translations to hotcold's own.

mod flags;
mod functions;
mod instrument;
mod llvm_bolt;
mod merge_fdata;

use crate::ui::output::{Format, print};
use anyhow::Result;
use llvm_bolt::RunNative;
use std::ffi::OsString;
use std::path::Path;

const TOOLS: [&str; 3] = ["llvm-bolt", "perf2bolt", "merge-fdata"];

#[derive(clap::Subcommand)]
pub enum Tool {
    /// Take BOLT's command line, as does a link of this name to hotcold
    LlvmBolt(Words),
    /// The same, to turn perf.data into .fdata
    Perf2bolt(Words),
    /// The same, to add up .fdata files
    MergeFdata(Words),
}

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Words {
    /// As for BOLT, with one dash or two; -help lists them
    #[arg(allow_hyphen_values = true, value_name = "FLAGS")]
    words: Vec<OsString>,
}

/// The program's arguments. Under the name of a tool, even with a version such as `llvm-bolt-22`,
/// they are those of its subcommand.
pub fn command_line() -> Vec<OsString> {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    let called = words.first().and_then(|path| Path::new(path).file_name()?.to_str());
    let unversioned = called.map(|name| name.trim_end_matches(|letter: char| "-.0123456789".contains(letter)));
    if let Some(tool) = TOOLS.into_iter().find(|&tool| Some(tool) == unversioned) {
        words.splice(..1, ["hotcold".into(), tool.into()]);
    }
    if words.get(1).is_some_and(|word| TOOLS.iter().any(|tool| word == tool)) {
        words.insert(2, "--".into());
    }
    words
}

impl Tool {
    pub fn run(self, format: Format, run_native: RunNative) -> Result<()> {
        let (tool, usage, known, Words { words }) = match self {
            Self::LlvmBolt(words) => (TOOLS[0], "FILE -o OUT [-instrument | -data P]", llvm_bolt::FLAGS, words),
            Self::Perf2bolt(words) => (TOOLS[1], "FILE -p perf.data -o OUT.fdata", llvm_bolt::FLAGS, words),
            Self::MergeFdata(words) => (TOOLS[2], "PROFILE... [-o OUT.fdata]", merge_fdata::FLAGS, words),
        };
        let flags = flags::Flags::parse(words, &known)?;
        let version = format!("hotcold {}, in place of {tool} of LLVM version 22.1.0\n", env!("CARGO_PKG_VERSION"));
        if flags.is_on("version")? {
            print(&version)
        } else if flags.is_on("help")? {
            print(&format!("{version}\nUsage: {tool} {usage} [FLAGS]\n{known}"))
        } else if tool == TOOLS[2] {
            merge_fdata::run(&flags)
        } else {
            llvm_bolt::run(&flags, tool == TOOLS[1], format, run_native)
        }
    }
}
