//! Samples a command as a debugger would, for a kernel that refuses perf events.
//!
//! Its threads run freely. About every millisecond, those that are running are stopped for a look
//! at their program counters.

use super::tally::SampleTally;
use crate::process::launch::Launch;
use crate::process::signals::{Ending, SignalGuard};
use crate::process::sysctl;
use anyhow::{Context, Result, anyhow};
use libc::{c_int, c_uint, pid_t};
use rustix::process::{Pid, Signal, kill_process};
use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_millis(1);
/// The tracer rests this many times as long as a round of samples took, which limits its cost with many threads.
const REST_PER_WORK: u32 = 10;
const OPTIONS: c_int = libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACEEXIT;

pub fn run(launch: Launch, guard: &mut SignalGuard) -> Result<(Ending, SampleTally)> {
    // Tracing gets a thread of its own: when that ends, the kernel detaches any processes that the command
    // left running.
    let traced = std::thread::scope(|scope| scope.spawn(|| trace(launch, guard)).join());
    traced.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Advice for a user whose kernel refuses `ptrace`.
pub fn remedy() -> &'static str {
    match sysctl::setting("kernel.yama.ptrace_scope").as_deref() {
        Some("2") => "allow tracing with `sudo sysctl kernel.yama.ptrace_scope=1`",
        Some("3") => "set kernel.yama.ptrace_scope to 1 and restart the machine",
        _ => "run hotcold outside of a debugger, and allow ptrace (for Docker: --cap-add SYS_PTRACE)",
    }
}

fn trace(launch: Launch, guard: &mut SignalGuard) -> Result<(Ending, SampleTally)> {
    let root = start(launch)?;
    let mut tracer = Tracer::default();
    let (mut status, mut due) = (None, Instant::now());
    let forced = guard.until_gone(Some(PERIOD), || {
        while status.is_none()
            && let Some((thread, change)) = wait(-1, libc::WNOHANG)?
        {
            if libc::WIFSTOPPED(change) {
                tracer.stopped(thread, change);
            } else {
                tracer.threads.remove(&thread);
                tracer.processes.remove(&thread);
                status = (thread == root.as_raw_pid()).then(|| ExitStatus::from_raw(change));
            }
        }
        let now = Instant::now();
        if status.is_none() && now >= due {
            tracer.interrupt_running();
            due = now + PERIOD.max(now.elapsed() * REST_PER_WORK);
        }
        Ok(Vec::from_iter(status.is_none().then_some(root)))
    })?;
    Ok((forced.or(status.map(Ending::of)).context("the command was lost")?, tracer.tally))
}

/// Starts the command under `PTRACE_SEIZE`, before its first instruction. Only a seized thread can be
/// interrupted, but only `PTRACE_TRACEME` stops a child that early. So the child uses the latter, is
/// detached into a `SIGSTOP`, and is seized there.
fn start(mut launch: Launch) -> Result<Pid> {
    // SAFETY: the closure makes one system call. A refusal shows below, as a missing stop.
    unsafe {
        launch.command.pre_exec(|| request(libc::PTRACE_TRACEME, 0, 0).or_else(|_| libc::_exit(1)));
    }
    let root = Pid::from_child(&launch.spawn()?);
    let seize = || {
        let stop = |flags| match wait(root.as_raw_pid(), flags)? {
            Some((_, change)) if libc::WIFSTOPPED(change) => Ok(()),
            _ => Err(io::Error::from(io::ErrorKind::PermissionDenied)),
        };
        stop(0)?;
        request(libc::PTRACE_DETACH, root.as_raw_pid(), libc::SIGSTOP)?;
        stop(libc::WUNTRACED)?;
        let seized = request(libc::PTRACE_SEIZE, root.as_raw_pid(), OPTIONS);
        kill_process(root, if seized.is_ok() { Signal::CONT } else { Signal::KILL })?;
        seized
    };
    seize().map_err(|error| anyhow!("cannot trace the command ({error}); {}", remedy()))?;
    Ok(root)
}

/// Makes one of the `ptrace` requests that take no pointer.
fn request(what: c_uint, thread: pid_t, data: c_int) -> io::Result<()> {
    // SAFETY: these requests touch none of this process's memory.
    match unsafe { libc::ptrace(what as _, thread, 0usize, data as usize) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

fn wait(thread: pid_t, flags: c_int) -> io::Result<Option<(pid_t, c_int)>> {
    let mut change = 0;
    // SAFETY: the pointer leads to an integer.
    match unsafe { libc::waitpid(thread, &mut change, flags | libc::__WALL | libc::__WNOTHREAD) } {
        -1 => Err(io::Error::last_os_error()),
        0 => Ok(None),
        thread => Ok(Some((thread, change))),
    }
}

struct Thread {
    process: pid_t,
    is_interrupted: bool,
}

impl Thread {
    fn new(id: pid_t) -> Self {
        let facts = std::fs::read(format!("/proc/{id}/status")).unwrap_or_default();
        let process =
            String::from_utf8_lossy(&facts).lines().find_map(|line| line.strip_prefix("Tgid:\t")?.parse().ok());
        Self { process: process.unwrap_or(id), is_interrupted: false }
    }
}

/// A process's executable mappings when they were last read, each with its file and its offset in that.
#[derive(Default)]
struct Code(Vec<Mapping>);

type Mapping = (Range<u64>, Option<(PathBuf, u64)>);

#[derive(Default)]
struct Tracer {
    threads: HashMap<pid_t, Thread>,
    processes: HashMap<pid_t, Code>,
    tally: SampleTally,
}

impl Tracer {
    fn interrupt_running(&mut self) {
        self.threads.retain(|&id, thread| {
            // `/proc/ID/stat` would be slower, as it adds up all the threads of the process.
            let Ok(facts) = std::fs::read(format!("/proc/{id}/task/{id}/stat")) else { return false };
            // The state follows the process's name, which may itself hold parentheses.
            if facts.rsplit(|&byte| byte == b')').next().is_some_and(|rest| rest.starts_with(b" R")) {
                thread.is_interrupted = request(libc::PTRACE_INTERRUPT, id, 0).is_ok();
            }
            true
        });
    }

    fn stopped(&mut self, id: pid_t, change: c_int) {
        let (thread, signal) = (self.threads.entry(id).or_insert_with(|| Thread::new(id)), libc::WSTOPSIG(change));
        let code = self.processes.entry(thread.process).or_default();
        let (mut how, mut passed_on) = (libc::PTRACE_CONT, 0);
        let was_interrupted = std::mem::take(&mut thread.is_interrupted);
        match change >> 16 {
            0 => passed_on = signal,
            // A group-stop, as by Ctrl-Z. The thread must stay stopped until it gets `SIGCONT`.
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => how = libc::PTRACE_LISTEN,
            libc::PTRACE_EVENT_STOP if was_interrupted => code.sample(id, &mut self.tally),
            libc::PTRACE_EVENT_EXEC => code.0.clear(),
            // Reading the mappings at exit finds the files of a process that was too short to be sampled.
            libc::PTRACE_EVENT_EXIT if id == thread.process && !self.tally.is_conclusive() => {
                code.read(id, &mut self.tally)
            }
            _ => {}
        }
        // It fails if the thread was killed meanwhile, which the next wait tells.
        let _ = request(how, id, passed_on);
    }
}

impl Code {
    fn sample(&mut self, id: pid_t, tally: &mut SampleTally) {
        let Some(address) = super::host::program_counter(id) else { return };
        if !self.0.iter().any(|(range, _)| range.contains(&address)) {
            self.read(id, tally);
        }
        if let Some((range, Some((file, offset)))) = self.0.iter().find(|(range, _)| range.contains(&address)) {
            *tally.files.entry(file.clone()).or_default() += 1;
            tally.add(file, offset + (address - range.start), 1);
        }
        tally.samples += 1;
    }

    fn read(&mut self, id: pid_t, tally: &mut SampleTally) {
        let listing = std::fs::read(format!("/proc/{id}/maps")).unwrap_or_default();
        self.0 = listing.split(|&byte| byte == b'\n').filter_map(executable_mapping).collect();
        for (file, _) in self.0.iter().filter_map(|(_, file)| file.clone()) {
            tally.files.entry(file).or_default();
        }
    }
}

/// A line is `START-END RIGHTS OFFSET DEVICE INODE NAME`.
fn executable_mapping(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
    fields.next().filter(|rights| rights.contains(&b'x'))?;
    let offset = u64::from_str_radix(str::from_utf8(fields.next()?).ok()?, 16).ok()?;
    let name = fields.nth(2).map(<[u8]>::trim_ascii_start).filter(|name| name.starts_with(b"/"));
    let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
    Some((range, name.map(|name| (OsString::from_vec(name.into()).into(), offset))))
}
