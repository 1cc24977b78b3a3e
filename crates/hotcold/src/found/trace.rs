//! Samples a command as a debugger would, for a kernel that refuses perf events.
//!
//! Its threads run freely. About every millisecond, those that are running are stopped for a look
//! at their program counters.

use super::usage::Usage;
use crate::launch::Launch;
use crate::watch::{Ending, Watch};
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
/// With very many threads, looking at all takes long, and is done more seldom.
const REST_PER_WORK: u32 = 10;
const OPTIONS: c_int = libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACEEXIT;

pub fn run(launch: Launch, watch: &mut Watch) -> Result<(Ending, Usage)> {
    // The end of the tracing thread sets free whatever the command leaves running.
    let traced = std::thread::scope(|scope| scope.spawn(|| trace(launch, watch)).join());
    traced.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// The value of a kernel setting, by the name that `sysctl` knows.
pub fn setting(name: &str) -> Option<String> {
    Some(std::fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/"))).ok()?.trim().into())
}

/// What to do when `run` is refused.
pub fn remedy() -> &'static str {
    match setting("kernel.yama.ptrace_scope").as_deref() {
        Some("2") => "allow tracing with `sudo sysctl kernel.yama.ptrace_scope=1`",
        Some("3") => "set kernel.yama.ptrace_scope to 1 and restart the machine",
        _ => "run hotcold outside of a debugger, and allow ptrace (for Docker: --cap-add SYS_PTRACE)",
    }
}

fn trace(launch: Launch, watch: &mut Watch) -> Result<(Ending, Usage)> {
    let root = start(launch)?;
    let mut tracer = Tracer::default();
    let (mut status, mut due) = (None, Instant::now());
    let forced = watch.until_gone(Some(PERIOD), || {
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
    Ok((forced.or(status.map(Ending::of)).context("the command was lost")?, tracer.usage))
}

/// Only a seized thread can be interrupted, and only one that asks to be traced stops before its
/// first instruction. So it asks, is let go into a plain stop, and is seized there.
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

/// For the requests that take no pointer.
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

/// Where a stopped thread is, unless it is in a system call.
fn program_counter(thread: pid_t) -> Option<u64> {
    // SAFETY: the structure holds only integers, and is the one that the request fills in.
    let registers = unsafe {
        let mut registers = std::mem::zeroed::<libc::user_regs_struct>();
        (libc::ptrace(libc::PTRACE_GETREGS, thread, 0usize, &raw mut registers) == 0).then_some(registers)?
    };
    (registers.orig_rax.cast_signed() < 0).then_some(registers.rip)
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
    usage: Usage,
}

impl Tracer {
    fn interrupt_running(&mut self) {
        self.threads.retain(|&id, thread| {
            // The file one level up would add up all the threads of the process.
            let Ok(facts) = std::fs::read(format!("/proc/{id}/task/{id}/stat")) else { return false };
            // The state follows the name, which may hold anything.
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
            // As by Ctrl-Z: it stays stopped until it is continued.
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => how = libc::PTRACE_LISTEN,
            libc::PTRACE_EVENT_STOP if was_interrupted => code.sample(id, &mut self.usage),
            libc::PTRACE_EVENT_EXEC => code.0.clear(),
            // So even a process that is never sampled gives its files.
            libc::PTRACE_EVENT_EXIT if id == thread.process && !self.usage.is_conclusive() => {
                code.read(id, &mut self.usage)
            }
            _ => {}
        }
        // It fails if the thread was killed meanwhile, which the next wait tells.
        let _ = request(how, id, passed_on);
    }
}

impl Code {
    fn sample(&mut self, id: pid_t, usage: &mut Usage) {
        let Some(address) = program_counter(id) else { return };
        if !self.0.iter().any(|(range, _)| range.contains(&address)) {
            self.read(id, usage);
        }
        if let Some((range, Some((file, offset)))) = self.0.iter().find(|(range, _)| range.contains(&address)) {
            *usage.files.entry(file.clone()).or_default() += 1;
            usage.add(file, offset + (address - range.start), 1);
        }
        usage.samples += 1;
    }

    fn read(&mut self, id: pid_t, usage: &mut Usage) {
        let listing = std::fs::read(format!("/proc/{id}/maps")).unwrap_or_default();
        self.0 = listing.split(|&byte| byte == b'\n').filter_map(executable_mapping).collect();
        for (file, _) in self.0.iter().filter_map(|(_, file)| file.clone()) {
            usage.files.entry(file).or_default();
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
