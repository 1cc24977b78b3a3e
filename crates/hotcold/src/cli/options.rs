//! The options that several subcommands share.

use clap::{Args, ValueEnum};
use hotcold_binary::Selection;
use hotcold_rewrite::{DebugOptions, Levers, Options, SplitOptions, SplitStrategy};
use std::num::NonZeroU32;
use std::path::PathBuf;

#[derive(Args)]
pub struct Job {
    /// An executable or a shared library; it is never changed
    pub file: PathBuf,
    /// The file to write
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    #[command(flatten)]
    pub narrowing: Narrowing,
}

#[derive(Args)]
pub struct Narrowing {
    /// Copy only this function: a symbol, a demangled name, or an address such as 0x4011a0. May be repeated
    #[arg(long, value_name = "NAME", help_heading = "Narrowing a fault")]
    only: Vec<String>,
    /// Leave this function alone. May be repeated
    #[arg(long, value_name = "NAME", help_heading = "Narrowing a fault")]
    skip: Vec<String>,
    /// Copy only the first N functions, by address
    #[arg(long, value_name = "N", help_heading = "Narrowing a fault")]
    max_functions: Option<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Strategy {
    /// Blocks that never ran go to a cold fragment
    Profile2,
    /// Two fragments, cut at a random block
    Random2,
    /// Every block gets a fragment of its own
    All,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Lever {
    /// Lead the calls of functions that stay straight to the copies
    Redirect,
    /// Call through the slot instead of the PLT entry
    Plt,
    /// Compare hot indirect calls with their usual target, and call that directly
    Promote,
    /// Test for the usual case of a switch before its table
    Cases,
    /// Copy small callees, and the guards of large ones, into hot callers
    Inline,
    /// Branch past blocks that only jump
    ThreadJumps,
    /// Repeat a short block instead of jumping to it
    DuplicateTails,
    /// Align hot loops and jump targets
    Align,
    /// Leave a function where it is, if its copy would gain nothing
    Stay,
}

#[derive(Args)]
#[command(next_help_heading = "Rewriting")]
pub struct Tuning {
    /// Copy the functions that never ran too
    #[arg(long)]
    all_functions: bool,
    /// How to divide a function into fragments
    #[arg(long, value_name = "STRATEGY", default_value = "profile2")]
    split_strategy: Strategy,
    /// Decides the cuts of random2
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Undo a profile-driven split that shrinks the main fragment by no more than this
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    split_threshold: u32,
    /// Round sizes up to this before comparing them for --split-threshold
    #[arg(long, value_name = "BYTES", default_value = "2")]
    split_align_threshold: NonZeroU32,
    /// Do not split functions that were entered fewer times than this
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    execution_count_threshold: u64,
    /// Keep landing pads, and the calls that reach them, in the main fragment
    #[arg(long)]
    no_split_eh: bool,
    /// Turn optimizations off
    #[arg(long, value_name = "LEVER", value_delimiter = ',')]
    without: Vec<Lever>,
    /// Copy the debug information as it is, so that it covers only the old code
    #[arg(long)]
    keep_old_debug_info: bool,
    /// Look here for FILE's separate debug file, before /usr/lib/debug. May be repeated
    #[arg(long, value_name = "FOLDER")]
    debug_dir: Vec<PathBuf>,
    /// Show each function's blocks, with their counts and fragments
    #[arg(long)]
    print_split: bool,
    /// Show only this function. May be repeated
    #[arg(long, value_name = "NAME", requires = "print_split")]
    print_only: Vec<String>,
}

impl Job {
    pub fn selection(&self) -> Selection {
        self.narrowing.selection()
    }
}

impl Narrowing {
    pub fn selection(&self) -> Selection {
        Selection {
            only: self.only.clone(),
            skip: self.skip.clone(),
            max_functions: self.max_functions,
            ..Selection::default()
        }
    }
}

impl Tuning {
    pub fn options(self, job: &Job) -> Options {
        self.options_for(job.selection())
    }

    pub fn options_for(self, selection: Selection) -> Options {
        let with = |lever| !self.without.contains(&lever);
        Options {
            selection,
            all_functions: self.all_functions,
            debug: DebugOptions {
                keep_old: self.keep_old_debug_info,
                folders: self.debug_dir,
                ..DebugOptions::default()
            },
            split: SplitOptions {
                strategy: match self.split_strategy {
                    Strategy::Profile2 => SplitStrategy::Profile2,
                    Strategy::Random2 => SplitStrategy::Random2,
                    Strategy::All => SplitStrategy::All,
                },
                seed: self.seed,
                threshold: self.split_threshold,
                alignment: self.split_align_threshold.get(),
                least_entries: self.execution_count_threshold,
                exceptions: !self.no_split_eh,
            },
            levers: Levers {
                redirect: with(Lever::Redirect),
                bypass_plt: with(Lever::Plt),
                promote_indirect: with(Lever::Promote),
                promote_cases: with(Lever::Cases),
                inline: with(Lever::Inline),
                thread_jumps: with(Lever::ThreadJumps),
                duplicate_tails: with(Lever::DuplicateTails),
                align: with(Lever::Align),
                stay: with(Lever::Stay),
            },
            print: self.print_split.then_some(self.print_only),
            ..Options::default()
        }
    }
}
