//! What the runtime does when the program exits.

use core::ffi::c_int;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use super::failure::{exit_with_status, print, text};
use super::image::control;
use super::session::{is_first_process, is_over, release_lock, wait};
use crate::protocol::{EXIT_AWAITS_END, EXIT_GRANTED, EXIT_REQUESTED, RELEASE_KEEPER};
use crate::sys::{self, call};

const RT_SIGACTION: u64 = 13;
const RT_SIGPROCMASK: u64 = 14;
const PAUSE: u64 = 34;
const SIG_BLOCK: u64 = 0;
/// How often, in nanoseconds, the exiting thread looks whether the compiler has ended.
const POLLING_INTERVAL: u64 = 200_000;

/// Set once the compiler may end, although other threads still run.
static IS_EXITING: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    /// What `exit` does after the last handler: it flushes all streams.
    #[link_name = "hotcold.libc.fcloseall"]
    fn fcloseall() -> c_int;
}

/// Lets the compiler write its outputs before whoever waits for this process goes on.
pub extern "C" fn take_leave() {
    let header = control().header;
    if !is_first_process() {
        return;
    }
    header.exit.store(EXIT_REQUESTED, SeqCst);
    sys::wake(&header.exit);
    while header.exit.load(SeqCst) != EXIT_GRANTED && !is_over() {
        wait(&header.exit, EXIT_REQUESTED);
    }
    match header.farewell.load(SeqCst) {
        0 => {}
        farewell => print(text(farewell)),
    }
}

/// The last exit handler of a program whose compiler has a keeper. It ends both and reaps the keeper,
/// so that the run leaves no zombie. After that no code can be had, so it also completes the exit.
pub extern "C" fn reap_compiler(_: u64, status: c_int) {
    let header = control().header;
    if !is_first_process() || header.exit.load(SeqCst) != EXIT_GRANTED {
        return;
    }
    let (all_signals, default_action) = (u64::MAX, [0u64; 4]);
    // SAFETY: the arguments have the forms of the kernel's `sigset_t` and `sigaction`.
    unsafe {
        fcloseall();
        call(RT_SIGPROCMASK, [SIG_BLOCK, &raw const all_signals as u64, 0, 8]);
        // Another thread must not hear of the keeper's end.
        call(RT_SIGACTION, [sys::SIGCHLD, default_action.as_ptr() as u64, 0, 8]);
    }
    IS_EXITING.store(true, SeqCst);
    release_lock();
    header.exit.store(EXIT_AWAITS_END, SeqCst);
    sys::wake(&header.exit);
    while header.exit.load(SeqCst) == EXIT_AWAITS_END && !is_over() {
        sys::wait(&header.exit, EXIT_AWAITS_END, Some(POLLING_INTERVAL));
    }
    if is_over() {
        sys::reap(header.keeper.load(SeqCst), RELEASE_KEEPER);
    }
    exit_with_status(status)
}

/// For a thread that needs code when the compiler has ended. If the process is exiting, that is no
/// failure, and the thread sleeps until its end.
pub fn sleep_if_exiting() {
    while IS_EXITING.load(SeqCst) && is_first_process() {
        // SAFETY: the call has no precondition.
        unsafe { call(PAUSE, []) };
    }
}
