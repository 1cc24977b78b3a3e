//! System calls without libc, for both processes. The program may replace libc's functions, and
//! its `errno` must not change.

mod x86_64;

use core::sync::atomic::AtomicU32;

pub use x86_64::call;

const WAIT4: u64 = 61;
const KILL: u64 = 62;
const RT_SIGTIMEDWAIT: u64 = 128;
#[allow(dead_code, reason = "only the runtime uses it")]
pub const PRCTL: u64 = 157;
const FUTEX: u64 = 202;
const CLOCK_GETTIME: u64 = 228;
const WAITID: u64 = 247;
pub const SIGCHLD: u64 = 17;
const CLOCK_MONOTONIC: u64 = 1;
const FUTEX_WAIT: u64 = 0;
const FUTEX_WAKE: u64 = 1;

/// Sleeps if `word` holds `seen`, until a wake, a signal or the end of less than a second's time.
pub fn wait(word: &AtomicU32, seen: u32, nanoseconds: Option<u64>) {
    let time = [0, nanoseconds.unwrap_or(0)];
    let timeout = nanoseconds.map_or(0, |_| time.as_ptr() as u64);
    // SAFETY: the kernel only reads the word and the time.
    unsafe { call(FUTEX, [word.as_ptr() as u64, FUTEX_WAIT, seen.into(), timeout]) };
}

/// Wakes all that wait on `word`, in any process.
pub fn wake(word: &AtomicU32) {
    // SAFETY: the call touches no memory.
    unsafe { call(FUTEX, [word.as_ptr() as u64, FUTEX_WAKE, i32::MAX as u64]) };
}

/// Nanoseconds on a clock that all processes share.
pub fn now() -> u64 {
    let mut time = [0u64; 2];
    // SAFETY: the array has the form of a `timespec`.
    unsafe { call(CLOCK_GETTIME, [CLOCK_MONOTONIC, time.as_mut_ptr() as u64]) };
    time[0] * 1_000_000_000 + time[1]
}

/// Sends a signal to a child, even one without an exit signal, and waits for its end.
pub fn reap(child: u32, signal: i32) {
    const ANY_KIND: u64 = 1 << 30;
    // SAFETY: the calls touch no memory.
    unsafe {
        if call(KILL, [child.into(), signal as u64]) == 0 {
            call(WAIT4, [child.into(), 0, ANY_KIND]);
        }
    }
}

/// Takes back the `SIGCHLD` of a helper process, which stays pending where that signal is blocked.
/// It is kept if a child of the program's own has news.
pub fn discard_child_signal() {
    // Any child that has exited, stopped or continued; neither wait for it nor reap it.
    const ANY_NEWS: u64 = (4 | 2 | 8) | 1 | 1 << 24;
    let (mut news, signals, no_time) = ([0u32; 32], 1u64 << (SIGCHLD - 1), [0u64; 2]);
    // SAFETY: the arguments have the forms of a `siginfo_t`, the kernel's `sigset_t` and a `timespec`.
    unsafe {
        call(WAITID, [0, 0, news.as_mut_ptr() as u64, ANY_NEWS]);
        if news[0] == 0 {
            call(RT_SIGTIMEDWAIT, [&raw const signals as u64, 0, no_time.as_ptr() as u64, 8]);
        }
    }
}
