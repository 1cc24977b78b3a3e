//! Where the program's threads and the compile threads meet.
//!
//! LLVM never runs on a program's thread, whose stack may be small and which may be inside a
//! signal handler. One compile thread is kept free for what the program is waiting for.

use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use hotcold_flow::Node;

use crate::error::Result;
use crate::guesses::Guesses;
use crate::input::{Bitcode, Input};
use crate::options::{Options, Speculation};
use crate::program::Program;
use crate::report::{Activity, Span};
use crate::runtime::host::{self, Undisturbed};
use crate::runtime::stubs::Hooks;
use crate::schedule::{CALLS_PER_VISIT, Job, Schedule};
use crate::worker::Worker;

pub struct Engine {
    pub options: Options,
    pub modules: Vec<Input>,
    pub created: Instant,
    pub bitcode: OnceLock<Bitcode>,
    pub program: OnceLock<Program>,
    state: Mutex<State>,
    /// Signalled when there may be a job.
    pub work: Condvar,
    /// Signalled when a compile thread has finished something.
    pub progress: Condvar,
}

pub struct State {
    /// How loading went, once that is known.
    pub loaded: Option<Result<()>>,
    pub schedule: Schedule,
    /// Which compile threads exist.
    pub is_alive: Vec<bool>,
    /// What each of them is doing.
    pub jobs: Vec<Option<Job>>,
    /// How many of them are inside LLVM.
    pub busy: usize,
    /// While this is positive, none enters LLVM.
    pub pauses: usize,
    /// Once set, only what the program waits for is compiled, and idle threads end.
    pub is_retired: bool,
}

impl State {
    /// Whether a thread may start what nobody is waiting for. One must be left for the next call
    /// that has to wait; a thread that such a call is already waiting for will be free by then.
    pub fn has_spare_thread(&self) -> bool {
        let unawaited = self.jobs.iter().flatten().filter(|&&job| !self.schedule.is_awaited(job));
        !self.is_retired && unawaited.count() + 1 < self.jobs.len()
    }
}

pub type Locked = MutexGuard<'static, State>;

pub fn wait(until: &Condvar, state: Locked) -> Locked {
    until.wait(state).unwrap_or_else(PoisonError::into_inner)
}

impl Engine {
    /// An engine without a program. It is never freed, since compiled code holds its address.
    pub fn new(modules: Vec<Input>, options: Options) -> &'static Self {
        // Hot code is optimized on a spare thread even if none may guess.
        let threads = 1 + options.threads.max(1);
        let state = State {
            loaded: None,
            schedule: Schedule::new(0, Guesses::new(Speculation::None, 0, [].into())),
            is_alive: vec![false; threads],
            jobs: vec![None; threads],
            busy: 0,
            pauses: 0,
            is_retired: false,
        };
        Box::leak(Box::new(Self {
            options,
            modules,
            created: Instant::now(),
            bitcode: OnceLock::new(),
            program: OnceLock::new(),
            state: Mutex::new(state),
            work: Condvar::new(),
            progress: Condvar::new(),
        }))
    }

    pub fn lock(&'static self) -> Locked {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn program(&self) -> &Program {
        self.program.get().expect("nothing runs or is compiled before the program is loaded")
    }

    /// What messages call the program.
    pub fn module_name(&self) -> &str {
        self.modules.first().map_or("", |module| &module.name)
    }

    /// Starts the first thread, and waits until it has loaded the program.
    pub fn load(&'static self) -> Result<()> {
        let mut state = {
            let _undisturbed = Undisturbed::new();
            let mut state = self.lock();
            Worker::spawn(self, 0)?;
            state.is_alive[0] = true;
            state
        };
        loop {
            match &state.loaded {
                Some(outcome) => return outcome.clone(),
                None => state = wait(&self.progress, state),
            }
        }
    }

    pub fn hooks(&'static self) -> Hooks {
        fn engine(address: u64) -> &'static Engine {
            // SAFETY: compiled code passes back the address that `hooks` gave, of a static engine.
            unsafe { &*(address as *const Engine) }
        }
        extern "C" fn enter(address: u64, function: Node, stack: u64) -> u64 {
            let engine = engine(address);
            engine.enter(function, stack).unwrap_or_else(|error| (engine.options.on_failure)(&error))
        }
        extern "C" fn poll(address: u64, function: Node, header: Node) -> u64 {
            let engine = engine(address);
            engine.poll(function, header).unwrap_or_else(|error| (engine.options.on_failure)(&error))
        }
        Hooks { engine: std::ptr::from_ref(self) as u64, enter, poll }
    }

    pub fn install(&'static self, program: Program) {
        let count = program.functions.len();
        let mut ids = rustc_hash::FxHashMap::default();
        if !self.options.replay.is_empty() {
            ids.extend((0..count as Node).map(|id| (program.name(id), id)));
        }
        let recorded = self.options.replay.iter().filter_map(|name| ids.get(name.as_str()).copied());
        let mode = if self.options.threads == 0 { Speculation::None } else { self.options.speculation };
        let schedule = Schedule::new(count, Guesses::new(mode, count, recorded.collect()));
        self.program.get_or_init(|| program);
        // The empty one belongs to a program's thread.
        std::mem::forget(std::mem::replace(&mut self.lock().schedule, schedule));
        self.work.notify_all();
    }

    /// Tells the predictor that the functions at these addresses are about to be called.
    pub fn expect(&'static self, addresses: &[u64]) {
        let _undisturbed = Undisturbed::new();
        let functions = addresses.iter().filter_map(|&address| self.program().function_at(address));
        self.lock().schedule.expected.extend(functions);
        self.work.notify_all();
    }

    /// Starts the threads that are missing: at first, after a fork, or after a fatal error in LLVM.
    /// The caller must have blocked signals.
    pub fn start_threads(&'static self, state: &mut State) -> Result<()> {
        let wanted = if state.is_retired { 1 } else { state.is_alive.len() };
        for (index, is_alive) in state.is_alive[..wanted].iter_mut().enumerate() {
            if !*is_alive {
                Worker::spawn(self, index)?;
                *is_alive = true;
            }
        }
        Ok(())
    }

    fn enter(&'static self, id: Node, stack: u64) -> Result<u64> {
        let _undisturbed = Undisturbed::new();
        let (thread, mut state) = (host::thread_id(), self.lock());
        let visit = state.schedule.visit(id, thread, stack);
        let mut stalled_since = None;
        let code = loop {
            let code = state.schedule.code_for(id, visit.needs_final).map(|code| code.map_err(Clone::clone));
            self.start_threads(&mut state)?;
            if let Some(code) = code {
                break code?;
            }
            // One thread takes the job. If it is under way, that frees another to guess.
            self.work.notify_all();
            stalled_since.get_or_insert_with(Instant::now);
            state = wait(&self.progress, state);
        };
        if let Some(start) = stalled_since {
            state.schedule.note_stall(Span::since(start, Activity::Stall, id, thread));
        } else if visit.is_news {
            self.wake_spare_threads(&state);
        }
        let stubs = &self.program().stubs;
        stubs.allow(id, code.address, CALLS_PER_VISIT);
        if code.is_final {
            stubs.bind(id, code.address);
        }
        Ok(code.address)
    }

    fn poll(&'static self, id: Node, header: Node) -> Result<u64> {
        let _undisturbed = Undisturbed::new();
        let (is_test, mut state) = (self.options.leave_loops_after.is_some(), self.lock());
        loop {
            match state.schedule.continuation(id, header) {
                Some(Ok(code)) => return Ok(code.address),
                Some(Err(error)) if is_test => return Err(error.clone()),
                Some(Err(_)) => return Ok(0),
                None => {}
            }
            let is_news = state.schedule.poll(id, header);
            // Without threads, the loop just goes on in quick code.
            let has_threads = self.start_threads(&mut state).is_ok() && !state.is_retired;
            if is_news {
                self.work.notify_all();
            }
            if !is_test || !has_threads {
                return Ok(0);
            }
            // A test keeps voting for this loop until it has its continuation.
            state = (self.progress.wait_timeout(state, Duration::from_micros(50)))
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
    }

    pub fn retire(&'static self) {
        let _undisturbed = Undisturbed::new();
        self.lock().is_retired = true;
        self.work.notify_all();
    }

    /// Waits until no thread is inside LLVM. None enters it while the lock is held.
    pub fn pause(&'static self) -> Locked {
        let mut state = self.lock();
        state.pauses += 1;
        while state.busy > 0 {
            state = wait(&self.progress, state);
        }
        state.pauses -= 1;
        self.work.notify_all();
        state
    }

    pub fn wake_spare_threads(&self, state: &State) {
        if state.has_spare_thread() {
            self.work.notify_all();
        }
    }
}
