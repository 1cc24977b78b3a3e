//! Starts one or more runs of a command together, and times them.

use super::orphans::Orphans;
use crate::process::launch::Launch;
use crate::process::reap::reap;
use crate::process::signals::SignalGuard;
use anyhow::{Context, Result, ensure};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// One run at a time, compared by elapsed time.
    InTurn,
    /// All at once on one core, so that they meet the same noise, compared by processor time.
    SideBySide,
}

/// How long a process that outlives the command gets to end, before it is taken for a daemon.
const GRACE: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// The times of one run, in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    pub elapsed: f64,
    /// The processor time of the command, and of the processes that it waited for.
    pub processor: f64,
    /// The processor time of its orphans. `unwaited` is the part of that which the method's clock misses.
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

/// Processes that outlive the runs are added to `orphans.survivors`.
pub fn run(
    launches: Vec<Launch>,
    method: Method,
    guard: &mut SignalGuard,
    orphans: &mut Orphans,
) -> Result<Vec<Finished>> {
    guard.ensure_no_signal()?;
    let core = (method == Method::SideBySide).then(sched_getcpu);
    let mut runners = Vec::new();
    orphans.prepare();
    // If one fails to start, the others are still waited for before the error is returned.
    let started = launches.into_iter().try_for_each(|launch| start(launch, core).map(|runner| runners.push(runner)));
    let (mut adopted, mut late, mut ended) = (0.0, 0.0, None);
    let forced = guard.until_gone(Some(LOOK_EVERY), || {
        for runner in runners.iter_mut().filter(|runner| runner.result.is_none()) {
            runner.result = reap(runner.process).context("cannot wait for the command")?.map(|(processor, status)| {
                (Times { elapsed: runner.started.elapsed().as_secs_f64(), processor, ..Times::default() }, status)
            });
        }
        let running: Vec<Pid> =
            runners.iter().filter(|runner| runner.result.is_none()).map(|runner| runner.process).collect();
        let (seconds, living) = orphans.collect(&running);
        adopted += seconds;
        late += if ended.is_some() { seconds } else { 0.0 };
        if !running.is_empty() {
            return Ok(running);
        }
        // Orphans get a grace period, but only until one outlasts it: the command would leave another in every run.
        if ended.get_or_insert_with(Instant::now).elapsed() < GRACE && orphans.survivors.is_empty() {
            return Ok(living);
        }
        orphans.survivors.extend(living);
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
