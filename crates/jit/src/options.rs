use std::num::NonZeroU32;
use std::path::PathBuf;

use crate::error::Error;

/// What is compiled before it is called.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Speculation {
    /// Nothing: plain lazy compilation
    None,
    /// The callees of a function's most frequent blocks
    BlockFrequency,
    /// The callees along a function's hot paths, in order
    Sequence,
    /// The likeliest functions, several calls deep and through tables
    #[default]
    Ranked,
    /// Every function, in file order
    All,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub speculation: Speculation,
    /// Threads that compile guesses. One more compiles what the program is waiting for.
    pub threads: usize,
    /// The code generator's level, 0 to 3. The IR itself is not optimized.
    pub level: u8,
    /// Start with unoptimized code, and compile at `level` only what turns out hot.
    pub quick_tier: bool,
    /// For testing: leave quick code after this many rounds of loops, wait for the continuation,
    /// and verify all rewritten IR.
    pub leave_loops_after: Option<NonZeroU32>,
    /// Shared libraries in which symbols are looked up, besides those of this process.
    pub libraries: Vec<PathBuf>,
    /// Functions to compile first, in this order: an earlier run's [`crate::Report::first_calls`].
    /// Unknown names are ignored.
    pub replay: Vec<String>,
    /// Called when the program calls a function that cannot be compiled. By default it prints the
    /// error and ends the process with status 1.
    pub on_failure: fn(&Error) -> !,
}

impl Default for Options {
    fn default() -> Self {
        /// Each thread holds a copy of the program's declarations, and guesses get worse.
        const MOST_THREADS: usize = 4;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            speculation: Speculation::default(),
            threads: (cores - 1).min(MOST_THREADS),
            level: 2,
            quick_tier: true,
            leave_loops_after: None,
            libraries: Vec::new(),
            replay: Vec::new(),
            on_failure: crate::exit_with,
        }
    }
}
