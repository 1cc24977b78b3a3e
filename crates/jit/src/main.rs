//! The `hotcold-jit` command.

// Rust's own start-up would ignore SIGPIPE and take SIGSEGV, and the program would inherit that.
#![no_main]

use std::ffi::{CString, OsString, c_int};
use std::io::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use hotcold_jit::{Cache, Options, Outputs, SERVE_ARGUMENT, Speculation};

/// Runs LLVM IR, compiling what is about to be called in the background.
#[derive(Parser)]
#[command(name = "hotcold-jit", version)]
struct Command {
    /// What to compile before it is called
    #[arg(long, value_name = "MODE", value_enum, default_value_t)]
    speculate: Speculation,
    /// Threads that compile guesses [default: one less than the cores, at most 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(..=256))]
    threads: Option<u16>,
    /// The code generator's optimization level
    #[arg(short = 'O', value_name = "LEVEL", default_value_t = 2, value_parser = clap::value_parser!(u8).range(..=3))]
    level: u8,
    /// Compile at LEVEL from the start, and not only what turns out hot
    #[arg(long)]
    no_quick_tier: bool,
    /// For testing: leave quick code after so many rounds of loops, and verify the rewritten IR
    #[arg(long, value_name = "ROUNDS")]
    leave_loops_after: Option<std::num::NonZeroU32>,
    /// Link a further module into the program
    #[arg(long, value_name = "FILE")]
    extra_module: Vec<PathBuf>,
    /// Look symbols up in a shared library
    #[arg(long, visible_alias = "load", value_name = "LIBRARY")]
    dlopen: Vec<PathBuf>,
    /// Store the order of first calls
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Compile in the order that --record stored
    #[arg(long, value_name = "FILE")]
    replay: Option<PathBuf>,
    /// Neither use nor fill the cache of compiled code
    #[arg(long)]
    no_cache: bool,
    /// The most that the cache may take
    #[arg(long, value_name = "MIB", default_value_t = (Cache::DEFAULT_LIMIT >> 20) as u32)]
    cache_size: u32,
    /// Write names and lines for `perf inject --jit` into a folder
    #[arg(long, value_name = "FOLDER")]
    jitdump: Option<PathBuf>,
    /// Print figures on standard error at exit
    #[arg(long)]
    stats: bool,
    /// Write a timeline that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Bitcode or text IR, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_names = ["PROGRAM", "ARGUMENT"], num_args = 1..)]
    program: Vec<OsString>,
}

fn run(command: Command) -> Result<()> {
    let defaults = Options::default();
    // A file that this run is about to record need not exist yet.
    let replay = command.replay.filter(|path| path.exists() || Some(path) != command.record.as_ref());
    let options = Options {
        speculation: command.speculate,
        threads: command.threads.map_or(defaults.threads, usize::from),
        level: command.level,
        quick_tier: !command.no_quick_tier,
        leave_loops_after: command.leave_loops_after,
        libraries: command.dlopen,
        replay: replay.as_deref().map(hotcold_jit::read_record).transpose()?.unwrap_or_default(),
        cache: Cache::of_user(u64::from(command.cache_size) << 20).filter(|_| !command.no_cache),
        ..defaults
    };
    let outputs =
        Outputs { stats: command.stats, record: command.record, trace: command.trace, jitdump: command.jitdump };
    let paths: Vec<_> = [PathBuf::from(&command.program[0])].into_iter().chain(command.extra_module).collect();
    let arguments = command.program.into_iter().map(|argument| CString::new(argument.into_vec()));
    // SAFETY: no thread has been started, and `main` heeds the argument.
    match unsafe { hotcold_jit::execute(&paths, &options, outputs, &arguments.collect::<Result<Vec<_>, _>>()?) }? {}
}

#[unsafe(no_mangle)]
extern "C" fn main() -> c_int {
    let outcome = match std::env::args_os().nth(1) {
        // SAFETY: no thread has been started, and only standard error is used after this.
        Some(first) if first.as_bytes() == SERVE_ARGUMENT.to_bytes() => unsafe {
            hotcold_jit::serve_image().map_err(Into::into)
        },
        _ => run(Command::parse()),
    };
    outcome.inspect_err(|error| _ = writeln!(std::io::stderr(), "hotcold-jit: {error:#}")).is_err().into()
}
