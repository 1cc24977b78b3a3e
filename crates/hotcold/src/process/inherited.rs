//! The signal settings that hotcold must change for itself, and gives back to the user's command.

use std::mem::zeroed;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

static WAS_SIGPIPE_IGNORED: AtomicBool = AtomicBool::new(false);
static WAS_SIGCHLD_BLOCKED: AtomicBool = AtomicBool::new(false);

/// Rust's run time ignores `SIGPIPE` before `main` begins, so only a constructor can see how hotcold was started.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = remember_sigpipe;

extern "C" fn remember_sigpipe() {
    WAS_SIGPIPE_IGNORED.store(is_ignored(libc::SIGPIPE), Ordering::Relaxed);
}

pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: the structure holds only integers, and the call only fills it in.
    unsafe {
        let mut action = zeroed::<libc::sigaction>();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Blocks or unblocks `SIGCHLD` in this thread, and returns whether it was blocked.
fn mask_sigchld(how: i32) -> bool {
    // SAFETY: a set of signals holds only integers, and all zeros is the empty one.
    unsafe {
        let (mut change, mut old) = (zeroed(), zeroed());
        libc::sigaddset(&mut change, libc::SIGCHLD);
        libc::pthread_sigmask(how, &change, &mut old);
        libc::sigismember(&old, libc::SIGCHLD) == 1
    }
}

/// A supervisor may start hotcold with `SIGCHLD` blocked. hotcold would then never learn that the command has ended.
pub fn unblock_sigchld() {
    WAS_SIGCHLD_BLOCKED.fetch_or(mask_sigchld(libc::SIG_UNBLOCK), Ordering::Relaxed);
}

/// Makes `command` start with these settings as hotcold found them. systemd, for one, ignores `SIGPIPE` for its
/// services, and `Command` alone would make that signal fatal again.
pub fn pass_on(command: &mut Command) {
    let [ignore_sigpipe, block_sigchld] =
        [&WAS_SIGPIPE_IGNORED, &WAS_SIGCHLD_BLOCKED].map(|flag| flag.load(Ordering::Relaxed));
    // Without a closure, `Command` has a quicker way to start a process.
    if ignore_sigpipe || block_sigchld {
        // SAFETY: the closure makes only calls that are async-signal-safe.
        unsafe {
            command.pre_exec(move || {
                if ignore_sigpipe {
                    libc::signal(libc::SIGPIPE, libc::SIG_IGN);
                }
                if block_sigchld {
                    mask_sigchld(libc::SIG_BLOCK);
                }
                Ok(())
            })
        };
    }
}
