//! Turns a fatal error or a crash in LLVM into the failure of one job.

use std::cell::Cell;

type LastWords = Box<dyn FnOnce(String)>;

thread_local! {
    static LAST_WORDS: Cell<Option<LastWords>> = const { Cell::new(None) };
}

/// LLVM cannot go on after a fatal error, and ends the process if its handler returns. On this
/// thread, such an error now calls `report` and then puts the thread to sleep for good.
pub fn on_fatal_error(report: impl FnOnce(String) + 'static) {
    hotcold_ir::set_fatal_error_handler(|reason| report_fatal_error(|| reason));
    LAST_WORDS.set(Some(Box::new(report)));
}

/// Calls what [`on_fatal_error`] was given, and never returns. If that hangs, on a lock that this
/// thread was holding, an alarm ends the process, which the program notices.
pub fn report_fatal_error(reason: impl FnOnce() -> String) -> ! {
    const SECONDS: u32 = 10;
    // SAFETY: these calls have no precondition.
    unsafe {
        let Some(report) = LAST_WORDS.take() else { libc::_exit(1) };
        libc::alarm(SECONDS);
        report(reason());
        libc::alarm(0);
        loop {
            libc::pause();
        }
    }
}
