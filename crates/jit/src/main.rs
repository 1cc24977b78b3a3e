//! The `hotcold-jit` command.

// Rust's own start-up would ignore SIGPIPE and take SIGSEGV, and the program would inherit that.
#![no_main]

use std::ffi::{CString, OsString, c_int, c_void};
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use clap::Parser;
use hotcold_jit::{Input, Jit, Options, Speculation};

/// Runs LLVM IR, compiling what is about to be called on other threads.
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

/// What is to be written when the program exits.
struct Outputs {
    jit: &'static Jit,
    process: u32,
    stats: bool,
    record: Option<PathBuf>,
    trace: Option<PathBuf>,
}

static OUTPUTS: OnceLock<Outputs> = OnceLock::new();

/// Takes the place of `__cxa_atexit` for the code linked into this command (see build.rs). With
/// LLVM's destructors gone, exit need not wait for a compile thread, and the program's exit
/// handlers can still be compiled.
#[unsafe(no_mangle)]
extern "C" fn __wrap___cxa_atexit(_: *const c_void, _: *const c_void, _: *const c_void) -> c_int {
    0
}

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

fn complain(error: &anyhow::Error) {
    writeln!(std::io::stderr(), "hotcold-jit: {error:#}").ok();
}

/// Checks before the run that a file can be made, and fixes its place against `chdir`.
fn output_path(path: &Path) -> Result<PathBuf> {
    let check = || -> Result<PathBuf> {
        let path = std::fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        anyhow::ensure!(!path.is_dir(), "it is a directory");
        if !is_special(&path) {
            tempfile::tempfile_in(path.parent().unwrap_or(&path))?;
        }
        Ok(path)
    };
    check().with_context(|| format!("cannot write {}", path.display()))
}

/// A device or a pipe, which must not be replaced.
fn is_special(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| !found.is_file())
}

fn write_atomically(path: &Path, text: &str) -> Result<()> {
    let write = || -> Result<()> {
        if is_special(path) {
            return Ok(std::fs::write(path, text)?);
        }
        let mut builder = tempfile::Builder::new();
        builder.permissions(PermissionsExt::from_mode(0o666));
        let mut file = builder.tempfile_in(path.parent().unwrap_or(path))?;
        file.write_all(text.as_bytes())?;
        file.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

extern "C" fn at_exit(_: c_int, _: *mut c_void) {
    // A forked child inherits this handler.
    if let Some(outputs) = OUTPUTS.get().filter(|outputs| outputs.process == std::process::id()) {
        // The exiting thread may have a tiny stack, and its thread-locals may be gone.
        match std::thread::Builder::new().spawn(|| write_outputs(outputs)) {
            Ok(writer) => drop(writer.join()),
            Err(error) => complain(&error.into()),
        }
    }
}

fn write_outputs(outputs: &Outputs) {
    let report = outputs.jit.report();
    if outputs.stats {
        writeln!(std::io::stderr(), "{}", report.stats).ok();
    }
    let lines = || report.first_calls.iter().map(|name| format!("{name}\n")).collect::<String>();
    let record = outputs.record.iter().map(|path| write_atomically(path, &lines()));
    let trace = outputs.trace.iter().map(|path| write_atomically(path, &report.trace()));
    record.chain(trace).filter_map(Result::err).for_each(|error| complain(&error));
}

/// One name on each line. A file that this run is about to record need not exist yet.
fn read_record(path: &Path, may_be_absent: bool) -> Result<Vec<String>> {
    if may_be_absent && !path.exists() {
        return Ok(Vec::new());
    }
    let text = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let text = String::from_utf8_lossy(&text);
    Ok(text.trim_start_matches('\u{feff}').lines().map(|name| name.trim().to_owned()).collect())
}

fn run(command: Command) -> Result<c_int> {
    let defaults = Options::default();
    let replay = command.replay.as_ref().map(|path| read_record(path, command.record == command.replay));
    let options = Options {
        speculation: command.speculate,
        threads: command.threads.map_or(defaults.threads, usize::from),
        level: command.level,
        quick_tier: !command.no_quick_tier,
        leave_loops_after: command.leave_loops_after,
        libraries: command.dlopen,
        replay: replay.transpose()?.unwrap_or_default(),
        ..defaults
    };
    let record = command.record.as_deref().map(output_path).transpose()?;
    let trace = command.trace.as_deref().map(output_path).transpose()?;
    let paths = [PathBuf::from(&command.program[0])].into_iter().chain(command.extra_module);
    let modules = paths.map(Input::read).collect::<Result<_, _>>()?;
    let arguments = command.program.into_iter().map(|argument| CString::new(argument.into_vec()));

    // SAFETY: running this program is what the user asked for.
    let jit = &*Box::leak(Box::new(unsafe { Jit::new(modules, options) }?));
    if command.stats || record.is_some() || trace.is_some() {
        let (process, stats) = (std::process::id(), command.stats);
        OUTPUTS.get_or_init(|| Outputs { jit, process, stats, record, trace });
        // SAFETY: the handler ignores its argument. It runs after those that the program adds.
        unsafe { on_exit(at_exit, std::ptr::null_mut()) };
    }
    Ok(jit.run_main(arguments.collect::<Result<_, _>>()?)?)
}

/// `pthread_exit` in the program's `main` unwinds through here.
#[unsafe(no_mangle)]
extern "C-unwind" fn main() -> c_int {
    run(Command::parse()).unwrap_or_else(|error| {
        complain(&error);
        // SAFETY: the call has no precondition. No output is due from a program that did not run.
        unsafe { libc::_exit(1) }
    })
}
