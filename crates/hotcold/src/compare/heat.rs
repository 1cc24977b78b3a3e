//! Runs and times commands that start together.

use super::strays::Strays;
use crate::launch::Launch;
use crate::watch::Watch;
use anyhow::{Context, Result, ensure};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use std::fs::File;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// By elapsed time.
    InTurn,
    /// By processor time. The runs share one core, and so meet the same noise.
    SideBySide,
}

/// How long a process that outlives the command gets to end, before it is taken for a daemon.
const GRACE: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// In seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    pub elapsed: f64,
    /// Of the command, and the processes that it waited for.
    pub processor: f64,
    /// The processor time of the others, and the part of that which the method's clock misses.
    pub adopted: f64,
    pub unwaited: f64,
}

impl Times {
    pub fn by(self, method: Method) -> f64 {
        if method == Method::InTurn { self.elapsed } else { self.processor }
    }
}

pub struct Finished {
    pub times: Times,
    pub status: ExitStatus,
    pub streams: [File; 2],
}

struct Runner {
    process: Pid,
    started: Instant,
    streams: [File; 2],
    result: Option<(Times, ExitStatus)>,
}

/// What outlives the runs joins the survivors of `strays`.
pub fn run(launches: Vec<Launch>, method: Method, watch: &mut Watch, strays: &mut Strays) -> Result<Vec<Finished>> {
    watch.ensure_undisturbed()?;
    let core = (method == Method::SideBySide).then(sched_getcpu);
    let mut runners = Vec::new();
    strays.prepare();
    // Those that did start are waited for, whatever becomes of the others.
    let started = launches.into_iter().try_for_each(|launch| start(launch, core).map(|runner| runners.push(runner)));
    let (mut adopted, mut late, mut ended) = (0.0, 0.0, None);
    let forced = watch.until_gone(Some(LOOK_EVERY), || {
        for runner in runners.iter_mut().filter(|runner| runner.result.is_none()) {
            runner.result = reap(runner.process).context("cannot wait for the command")?.map(|(processor, status)| {
                (Times { elapsed: runner.started.elapsed().as_secs_f64(), processor, ..Times::default() }, status)
            });
        }
        let running: Vec<Pid> =
            runners.iter().filter(|runner| runner.result.is_none()).map(|runner| runner.process).collect();
        let (seconds, living) = strays.collect(&running);
        adopted += seconds;
        late += if ended.is_some() { seconds } else { 0.0 };
        if !running.is_empty() {
            return Ok(running);
        }
        // A command that left a harmless process behind once will do so each time.
        if ended.get_or_insert_with(Instant::now).elapsed() < GRACE && strays.survivors.is_empty() {
            return Ok(living);
        }
        strays.survivors.extend(living);
        Ok(Vec::new())
    })?;
    started?;
    ensure!(forced.is_none(), "stopped by a signal");
    let each = |seconds: f64| seconds / runners.len() as f64;
    let (adopted, unwaited) = (each(adopted), each(if method == Method::InTurn { late } else { adopted }));
    let finished = |Runner { result, streams, .. }| {
        result.map(|(times, status)| Finished { times: Times { adopted, unwaited, ..times }, status, streams })
    };
    Ok(runners.into_iter().filter_map(finished).collect())
}

fn start(mut launch: Launch, core: Option<usize>) -> Result<Runner> {
    let stream = || tempfile::tempfile().context("cannot keep the command's output");
    let streams = [stream()?, stream()?];
    launch.command.stdout(streams[0].try_clone()?).stderr(streams[1].try_clone()?);
    if let Some(core) = core {
        let mut cores = CpuSet::new();
        cores.set(core % CpuSet::MAX_CPU);
        // SAFETY: the closure makes one system call.
        unsafe { launch.command.pre_exec(move || Ok(sched_setaffinity(None, &cores)?)) };
    }
    let started = Instant::now();
    Ok(Runner { process: Pid::from_child(&launch.spawn()?), started, streams, result: None })
}

/// If the process has ended: the processor time of it and the children it waited for, and its status.
pub fn reap(process: Pid) -> io::Result<Option<(f64, ExitStatus)>> {
    // SAFETY: `rusage` holds only integers.
    let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
    // SAFETY: both pointers lead to values of the types that the call fills in.
    let reaped = unsafe { libc::wait4(process.as_raw_pid(), &mut status, libc::WNOHANG, &mut usage) };
    if reaped < 0 {
        return Err(io::Error::last_os_error());
    }
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 * 1e-6;
    // A time is a divisor later on.
    let processor = (seconds(usage.ru_utime) + seconds(usage.ru_stime)).max(1e-6);
    Ok((reaped > 0).then(|| (processor, ExitStatus::from_raw(status))))
}
