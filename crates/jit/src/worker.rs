//! A compile thread.
//!
//! It never frees what a program's thread has allocated. With such a block in its cache, it would
//! come to need the lock of that thread's arena, which a signal handler may be holding up while it
//! waits for code.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::PoisonError;
use std::time::{Duration, Instant};

use crate::compiler::{Code, Compiler};
use crate::engine::{Engine, Locked, wait};
use crate::error::{Error, Result};
use crate::input::{Bitcode, invalid};
use crate::ir::source::Source;
use crate::llvm::on_fatal_error;
use crate::program::Program;
use crate::runtime::host;
use crate::schedule::Job;

/// LLVM recurses on some inputs. Only the pages that it touches cost memory.
const STACK_SIZE: usize = 256 << 20;
/// How long a retired engine keeps an idle thread, in case more first calls follow.
const LINGER: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub struct Worker {
    engine: &'static Engine,
    index: usize,
}

impl Worker {
    /// The first thread of a new engine loads the program.
    pub fn spawn(engine: &'static Engine, index: usize) -> Result<()> {
        let worker = Self { engine, index };
        host::spawn(c"hotcold-jit", STACK_SIZE, move || worker.run())
    }

    fn run(self) {
        let (mut compiler, state) = (None, self.engine.lock());
        let loads = self.index == 0 && state.loaded.is_none();
        let mut state = self.in_llvm(state, || {
            compiler = if loads {
                self.load_program()
            } else {
                // This overlaps with the loading. A failure will recur, and be reported, in a job.
                on_fatal_error(move |_| self.leave_llvm(self.engine.lock()).is_alive[self.index] = false);
                self.new_compiler().ok()
            }
        });
        loop {
            let job;
            (state, job) = self.next_job(state);
            let Some(job) = job else { break };
            let (start, mut outcome) = (Instant::now(), None);
            state = self.in_llvm(state, || outcome = self.guarded(job, start, &mut compiler).transpose());
            if let Some(result) = outcome {
                self.finish(&mut state, job, result, start);
            }
        }
        state.is_alive[self.index] = false;
        drop(self.in_llvm(state, || drop(compiler)));
    }

    /// Does `work` without the lock, and counts this thread as busy meanwhile.
    fn in_llvm(self, mut state: Locked, work: impl FnOnce()) -> Locked {
        state.busy += 1;
        drop(state);
        work();
        self.leave_llvm(self.engine.lock())
    }

    fn leave_llvm(self, mut state: Locked) -> Locked {
        state.busy -= 1;
        self.engine.progress.notify_all();
        state
    }

    fn new_compiler(self) -> Result<Compiler> {
        let bitcode = self.engine.bitcode.get().expect("the first thread starts the others");
        Ok(Compiler::new(Source::new(bitcode)?, &self.engine.options))
    }

    fn load_program(self) -> Option<Compiler> {
        on_fatal_error(move |cause| {
            let error = invalid(self.engine.module_name())(cause);
            self.leave_llvm(self.engine.lock()).loaded = Some(Err(error));
        });
        let load = || {
            let bitcode = Bitcode::new(&self.engine.modules)?;
            self.engine.bitcode.get_or_init(|| bitcode);
            self.engine.start_threads(&mut self.engine.lock())?;
            let compiler = self.new_compiler()?;
            compiler.source.verify()?;
            self.engine.install(Program::load(&compiler.source, self.engine.hooks())?);
            Ok(compiler)
        };
        let loaded = without_panic(load, Error::System);
        self.engine.lock().loaded = Some(loaded.as_ref().map(|_| ()).map_err(Clone::clone));
        loaded.ok()
    }

    /// `None` when this thread should end.
    fn next_job(self, mut state: Locked) -> (Locked, Option<Job>) {
        let (engine, work) = (self.engine, &self.engine.work);
        let mut has_lingered = self.index > 0;
        state.jobs[self.index] = None;
        loop {
            if state.pauses > 0 {
                state = wait(work, state);
                continue;
            }
            let mut job = state.schedule.next_urgent();
            if job.is_none() && state.has_spare_thread() {
                job = state.schedule.next_spare(engine.options.threads > 0);
            }
            if job.is_some() || state.is_retired && has_lingered {
                state.jobs[self.index] = job;
                return (state, job);
            }
            if state.is_retired {
                state = work.wait_timeout(state, LINGER).unwrap_or_else(PoisonError::into_inner).0;
                has_lingered = true;
            } else {
                state = wait(work, state);
            }
        }
    }

    /// Does a job. Whatever goes wrong becomes its result, so that a bad guess harms nothing.
    fn guarded(self, job: Job, start: Instant, compiler: &mut Option<Compiler>) -> Result<Option<Code>> {
        let name = self.engine.program().name(job.function());
        let failure = move |cause| Error::Compile { name: name.to_owned(), cause };
        on_fatal_error(move |cause| {
            let mut state = self.leave_llvm(self.engine.lock());
            self.finish(&mut state, job, Err(failure(cause)), start);
            (state.is_alive[self.index], state.jobs[self.index]) = (false, None);
            // Should this fail, the next call that needs a thread says so.
            self.engine.start_threads(&mut state).ok();
        });
        let attempt = || {
            let mut ready = compiler.take().map_or_else(|| self.new_compiler(), Ok)?;
            let result = self.compile(job, &mut ready);
            *compiler = Some(ready);
            result
        };
        without_panic(attempt, failure)
    }

    /// `None` if a guess was withdrawn.
    fn compile(self, job: Job, compiler: &mut Compiler) -> Result<Option<Code>> {
        let (engine, program) = (self.engine, self.engine.program());
        let code = match job {
            Job::Optimize(id) => compiler.optimized(program, id),
            Job::Continue(id, header) => compiler.continuation(program, id, header),
            Job::Demand(id) | Job::Guess(id) => {
                if engine.lock().schedule.wants_body(id) {
                    let body = compiler.describe(program, id)?;
                    let mut state = engine.lock();
                    state.schedule.learn(id, body);
                    engine.wake_spare_threads(&state);
                    if job == Job::Guess(id) && state.schedule.withdraw(id) {
                        return Ok(None);
                    }
                }
                if engine.options.quick_tier { compiler.quick(program, id) } else { compiler.optimized(program, id) }
            }
        };
        code.map(Some)
    }

    fn finish(self, state: &mut Locked, job: Job, result: Result<Code>, start: Instant) {
        if let Some(body) = state.schedule.finish(job, result, self.index as u64, start) {
            self.engine.program().stubs.bind(job.function(), body);
        }
    }
}

/// A panic on a compile thread would leave the program waiting for ever.
fn without_panic<T>(work: impl FnOnce() -> Result<T>, failure: impl FnOnce(String) -> Error) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(failure("internal error".into())))
}
