//! A compile thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use super::engine::Engine;
use super::fatal::on_fatal_error;
use super::process;
use super::schedule::Job;
use crate::compiler::{Compiled, Compiler};
use crate::error::{Error, Result};
use crate::ir::source::Source;
use crate::sys::now;

#[derive(Clone, Copy)]
pub struct Worker {
    /// Threads start before it exists, so that they read the bitcode while the image is built.
    pub engine: &'static OnceLock<Engine>,
    pub index: usize,
}

impl Worker {
    /// `prepare` may give the thread its source. Else it is read for the first job.
    pub fn spawn(self, prepare: impl FnOnce() -> Option<Source> + Send + 'static) -> Result<()> {
        process::spawn(process::compile_stack_size(), move || {
            // A failure will recur, and be reported, in a job.
            on_fatal_error(move |_| self.replace());
            let source = prepare();
            self.run(source);
        })
    }

    /// After a fatal error in LLVM, this thread sleeps for good and another takes its place.
    fn replace(self) {
        if self.spawn(|| None).is_err() {
            process::exit();
        }
    }

    fn run(self, source: Option<Source>) -> ! {
        let engine = self.engine.wait();
        let mut compiler = source.map(|source| Compiler::new(source, engine.program));
        loop {
            let (job, start) = (engine.next_job(self.index), now());
            // Whatever goes wrong becomes the job's result, so that a bad guess harms nothing.
            let failure = move |cause| engine.program.failure(job.function(), cause);
            on_fatal_error(move |cause| {
                engine.finish(job, Err(failure(cause)), self.index, start);
                self.replace();
            });
            let attempt = || {
                let fresh = || Source::new(&engine.image.bitcode).map(|source| Compiler::new(source, engine.program));
                let mut ready = compiler.take().map_or_else(fresh, Ok)?;
                let result = compile(engine, job, &mut ready);
                compiler = Some(ready);
                result
            };
            let outcome = without_panic(attempt, failure).transpose();
            on_fatal_error(|_| process::exit());
            if let Some(result) = outcome {
                engine.finish(job, result, self.index, start);
            }
        }
    }
}

/// `None` if a guess was withdrawn.
fn compile(engine: &Engine, job: Job, compiler: &mut Compiler) -> Result<Option<Compiled>> {
    let compiled = match job {
        Job::Optimize(id) => compiler.optimized(id),
        Job::Continue(id, header) => compiler.continuation(id, header),
        Job::Demand(id) | Job::Guess(id) => {
            if engine.lock().schedule.wants_body(id) {
                let body = compiler.describe(id)?;
                let mut state = engine.lock();
                state.schedule.learn(id, body);
                engine.wake_spare_threads(&state);
                if job == Job::Guess(id) && state.schedule.withdraw(id) {
                    return Ok(None);
                }
            }
            if engine.program.settings.quick_tier { compiler.quick(id) } else { compiler.optimized(id) }
        }
    };
    compiled.map(Some)
}

/// Damaged IR can break what the code around LLVM takes for granted.
pub fn without_panic<T>(work: impl FnOnce() -> Result<T>, failure: impl FnOnce(String) -> Error) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(failure("internal error".into())))
}
