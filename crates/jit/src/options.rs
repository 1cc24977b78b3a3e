use std::io::Write;
use std::num::NonZeroU32;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::cache::Cache;
use crate::error::Error;

/// What is compiled before it is called.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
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
    /// Where compiled code is kept for later runs. By default it is not kept.
    pub cache: Option<Cache>,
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
            cache: None,
            on_failure: exit_with,
        }
    }
}

/// Ends the process without the program's exit handlers, which could fail in the same way.
fn exit_with(error: &Error) -> ! {
    // SAFETY: a null stream means all of them.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    writeln!(std::io::stderr(), "hotcold-jit: {error}").ok();
    // SAFETY: the call has no precondition.
    unsafe { libc::_exit(1) }
}

/// The options that stay with an image, and so hold when its program executes itself again.
#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    /// Whether the image is a process of its own, and not a library in a host program.
    pub is_executable: bool,
    pub speculation: Speculation,
    pub threads: usize,
    pub level: u8,
    pub quick_tier: bool,
    pub leave_loops_after: Option<NonZeroU32>,
    pub cache: Option<Cache>,
    /// The process's [`address_limit`], which the session must leave mostly to the program.
    pub address_limit: u64,
}

/// The most bytes that this process may reserve.
pub fn address_limit() -> u64 {
    let limits = [libc::RLIMIT_AS, libc::RLIMIT_DATA].map(|resource| {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
        // SAFETY: the call only fills in the structure.
        unsafe { libc::getrlimit(resource, &mut limit) };
        limit.rlim_cur
    });
    limits[0].min(limits[1])
}

impl Settings {
    pub fn new(options: &Options, is_executable: bool) -> Self {
        let &Options { speculation, threads, level, quick_tier, leave_loops_after, .. } = options;
        let speculation = if threads == 0 { Speculation::None } else { speculation };
        let cache = options.cache.as_ref().and_then(Cache::made_private);
        Self {
            is_executable,
            speculation,
            threads,
            level,
            quick_tier,
            leave_loops_after,
            cache,
            address_limit: address_limit(),
        }
    }

    /// Hot code is optimized on a spare thread even if none may guess.
    pub fn compile_threads(&self) -> usize {
        1 + self.threads.max(1)
    }
}
