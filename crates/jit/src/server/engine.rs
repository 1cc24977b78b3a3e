//! What the compile threads share.
//!
//! One of them is kept free for what the program is waiting for. Idle ones wait on the session's
//! doorbell, so that the program wakes them itself.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hotcold_flow::Node;
use rustc_hash::{FxHashMap, FxHashSet};

use super::guesses::Guesses;
use super::jitdump::Jitdump;
use super::loader::Loader;
use super::memory::Memory;
use super::schedule::{Job, Schedule};
use crate::cache::{Code, CodeFile};
use crate::compiler::Compiled;
use crate::error::Result;
use crate::image::Image;
use crate::program::Program;
use crate::protocol::{Control, FAILED};
use crate::report::{Activity, Report, Span, Stats};
use crate::sys;

pub struct Engine {
    pub image: &'static Image,
    pub program: &'static Program,
    pub control: Control,
    /// When the compiler's process began.
    created: u64,
    state: Mutex<State>,
    /// Never locked before `state` by one thread that needs both.
    loader: Mutex<Loader>,
    code_file: Option<CodeFile>,
}

pub struct State {
    pub schedule: Schedule,
    /// What each compile thread is doing.
    jobs: Vec<Option<Job>>,
    /// No job starts before the cache's code is in place.
    is_restoring: bool,
    /// Once set, the process ends when every function has code.
    is_retired: bool,
}

impl State {
    /// Whether a thread may start what nobody is waiting for. One must be left for the next call
    /// that has to wait; a thread that such a call is already waiting for will be free by then.
    fn has_spare_thread(&self) -> bool {
        let unawaited = self.jobs.iter().flatten().filter(|&&job| !self.schedule.is_awaited(job));
        unawaited.count() + 1 < self.jobs.len()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Engine {
    pub fn new(
        image: &'static Image,
        memory: Memory,
        replay: &[String],
        code_file: Option<CodeFile>,
        jitdump: Option<Jitdump>,
        created: u64,
    ) -> Self {
        let (program, control) = (&image.program, memory.control);
        let count = program.functions.len();
        let ids: FxHashMap<&str, Node> =
            (0..count as Node).filter(|_| !replay.is_empty()).map(|id| (program.name(id), id)).collect();
        let recorded = replay.iter().filter_map(|name| ids.get(name.as_str()).copied()).collect();
        let mut guesses = Guesses::new(program.settings.speculation, count, recorded);
        if program.settings.is_executable {
            program.first_functions.iter().for_each(|&id| guesses.expect(id));
        }
        let jobs = vec![None; program.settings.compile_threads()];
        let state = State { schedule: Schedule::new(control, guesses), jobs, is_restoring: true, is_retired: false };
        let (state, loader) = (Mutex::new(state), Mutex::new(Loader::new(program, memory, jitdump)));
        Self { image, program, control, created, state, loader, code_file }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn loader(&self) -> MutexGuard<'_, Loader> {
        lock(&self.loader)
    }

    fn ring(&self) {
        self.control.header.doorbell.fetch_add(1, SeqCst);
        sys::wake(&self.control.header.doorbell);
    }

    /// Links the best code that the cache has of each function, in about the order of first calls,
    /// and then lets the compile threads start.
    pub fn restore(&self, cached: &[u8]) {
        let entries = self.code_file.as_ref().map_or(Vec::new(), |file| file.entries(cached));
        let finals = entries.iter().filter(|code| code.is_final && code.header.is_none());
        let finals: FxHashMap<Node, Code> = finals.map(|&code| (code.function, code)).collect();
        let mut seen = FxHashSet::default();
        for code in entries.iter().map(|code| *finals.get(&code.function).unwrap_or(code)) {
            if seen.insert((code.function, code.header))
                && let Ok(address) = { self.loader().link(code) }
            {
                let mut state = self.lock();
                state.schedule.restore(code.function, code.header);
                self.publish(code.function, code.header, &Ok((address, code.is_final)), state);
            }
        }
        self.lock().is_restoring = false;
        self.ring();
    }

    /// Wakes the program only when the lock is free, as it is likely to need the next function soon.
    fn publish(&self, id: Node, header: Option<Node>, result: &Result<(u64, bool)>, state: MutexGuard<State>) {
        match header {
            Some(header) => self.loader().publish_continuation(id, header, result),
            None => self.loader().publish(id, result),
        }
        drop(state);
        let entry = &self.control.entries[id as usize];
        sys::wake(if header.is_some() { &entry.continuations } else { &entry.code });
    }

    /// Waits until there is something for a compile thread to do.
    pub fn next_job(&self, thread: usize) -> Job {
        let header = self.control.header;
        loop {
            let mut state = self.lock();
            state.jobs[thread] = None;
            // From here on the program rings, so that no news goes unseen.
            header.has_idle_thread.store(1, SeqCst);
            let rings = header.doorbell.load(SeqCst);
            let job = if state.is_restoring { None } else { self.choose(&mut state) };
            state.jobs[thread] = job;
            let is_another_idle = state.has_spare_thread() && state.jobs.contains(&None) && !state.is_restoring;
            header.has_idle_thread.store(is_another_idle.into(), SeqCst);
            drop(state);
            match job {
                Some(job) => {
                    if is_another_idle {
                        self.ring();
                    }
                    return job;
                }
                None => sys::wait(&header.doorbell, rings, None),
            }
        }
    }

    fn choose(&self, state: &mut State) -> Option<Job> {
        state.schedule.catch_up();
        if state.is_retired && state.schedule.is_complete() {
            super::process::exit();
        }
        let may_guess = self.program.settings.threads > 0 || state.is_retired;
        state
            .schedule
            .next_urgent()
            .or_else(|| state.has_spare_thread().then(|| state.schedule.next_spare(may_guess))?)
    }

    /// Lets idle threads know that the predictor has learnt something.
    pub fn wake_spare_threads(&self, state: &State) {
        if state.has_spare_thread() && state.jobs.contains(&None) {
            self.ring();
        }
    }

    /// Links and publishes a job's result, and keeps it for later runs.
    pub fn finish(&self, job: Job, result: Result<Compiled>, thread: usize, start: u64) {
        let (function, header) = (job.function(), if let Job::Continue(_, header) = job { Some(header) } else { None });
        let code = result.as_ref().map_err(Clone::clone).map(|compiled| Code {
            function,
            header,
            is_final: compiled.is_final,
            object: compiled.object.bytes(),
        });
        let linked = code.clone().and_then(|code| {
            let address = self.loader().link(code).map_err(|cause| self.program.failure(function, cause))?;
            Ok((address, code.is_final))
        });
        // Before the program hears of it, and perhaps ends this process by exiting.
        if let (Some(file), Ok(code), Ok(_)) = (&self.code_file, code, &linked)
            && result.as_ref().is_ok_and(|compiled| compiled.is_reusable)
        {
            file.append(code);
        }
        let mut state = self.lock();
        state.schedule.finish(job, linked.is_ok(), thread as u64, start);
        self.publish(function, header, &linked, state);
    }

    /// The program's functions stay callable after its [`crate::Jit`] is gone, so they get code first.
    pub fn retire(&self) {
        let mut state = self.lock();
        state.is_retired = true;
        state.schedule.wind_up();
        self.ring();
    }

    pub fn report(&self) -> Report {
        let (state, Control { header, entries, stalls, .. }) = (self.lock(), self.control);
        let schedule = &state.schedule;
        let places = (0..).zip(entries).map(|(id, entry)| (entry.first_call.load(SeqCst), id));
        let mut first_calls: Vec<(u32, Node)> = places.filter(|&(place, _)| place != 0).collect();
        first_calls.sort_unstable();
        let functions = || schedule.functions.iter();
        let jobs = |activity| schedule.work.iter().filter(|span| span.activity == activity).count();
        let cached = functions().filter(|function| function.was_cached).count();
        let stats = Stats {
            defined: entries.len(),
            compiled: entries.iter().filter(|entry| entry.code.load(SeqCst) > FAILED).count().saturating_sub(cached),
            cached,
            run: first_calls.len(),
            optimized: jobs(Activity::Optimize),
            loops_optimized: jobs(Activity::Continue),
            stalls: header.stalls.load(SeqCst) as usize,
            time_stalled: Duration::from_nanos(header.nanoseconds_stalled.load(SeqCst)),
            guessed: functions().filter(|function| function.was_guessed).count(),
            guessed_and_run: first_calls.iter().filter(|&&(_, id)| schedule.functions[id as usize].was_guessed).count(),
        };
        let stalls = stalls.iter().take(stats.stalls).map(|stall| Span {
            activity: Activity::Stall,
            start: stall.start.load(SeqCst),
            duration: stall.duration.load(SeqCst),
            function: stall.function.load(SeqCst) as Node,
            thread: stall.thread.load(SeqCst),
        });
        let stalls = stalls.filter(|stall| stall.start != 0 && (stall.function as usize) < entries.len());
        let name = |id| self.program.name(id).to_owned();
        Report {
            stats,
            first_calls: first_calls.iter().map(|&(_, id)| name(id)).collect(),
            spans: schedule.work.iter().copied().chain(stalls).map(|span| (name(span.function), span)).collect(),
            origin: self.created,
        }
    }
}
