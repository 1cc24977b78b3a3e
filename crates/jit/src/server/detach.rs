//! Starts the compiler's process where the program's `wait` does not see it.
//!
//! Usually it is an orphan, which the system's first process reaps. That fails in a container, whose
//! first process may reap nothing, and in a program that adopts orphans itself. There the compiler's
//! parent stays, as its keeper: a child of the program without an exit signal, which hides it from
//! `wait`. The runtime reaps the keeper as the last act of `exit`.

use std::ffi::c_int;
use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::time::Duration;

use super::process::{exit, isolate};
use crate::error::{Error, Result, cannot};
use crate::protocol::RELEASE_KEEPER;
use crate::{files, libraries};

/// Runs `serve` for a program that will replace this process, which must have one thread. Both
/// `serve` and the caller get the keeper's id, if there is one.
pub fn from_command(serve: impl FnOnce(Option<u32>)) -> Result<Option<u32>> {
    let program = std::process::id();
    // SAFETY: the child never returns. A bare `clone` does not ready `malloc` for the child, which
    // needs no readying without threads. A debugger would take a traced one for a thread.
    match needs_keeper().then(|| unsafe { libc::syscall(libc::SYS_clone, libc::CLONE_UNTRACED, 0, 0, 0, 0) }) {
        Some(0) => keep(program, serve),
        Some(keeper @ 1..) => Ok(Some(keeper as u32)),
        // Emulators may refuse such a `clone`.
        _ => as_orphan(|| (), || serve(None)).map(|()| None),
    }
}

fn needs_keeper() -> bool {
    /// `PROC_PID_INIT_INO`: the namespace of processes that are in no container.
    const FIRST_NAMESPACE: u64 = 0xefff_fffc;
    let mut adopts_orphans: c_int = 0;
    // SAFETY: the kernel writes one number.
    unsafe { libc::prctl(libc::PR_GET_CHILD_SUBREAPER, &raw mut adopts_orphans) };
    let is_contained = std::fs::metadata("/proc/self/ns/pid").is_ok_and(|found| found.ino() != FIRST_NAMESPACE);
    adopts_orphans != 0 || is_contained || std::process::id() == 1
}

/// The keeper's life. It outlasts the compiler until the program releases it or ends. After an
/// `exec`, the kernel would tell the program of its end by `SIGCHLD`.
fn keep(program: u32, serve: impl FnOnce(Option<u32>)) -> ! {
    let keeper = std::process::id();
    // SAFETY: a signal set is plain data, and this process has one thread.
    unsafe {
        let mut release = std::mem::zeroed();
        libc::sigaddset(&mut release, RELEASE_KEEPER);
        libc::sigprocmask(libc::SIG_BLOCK, &release, null_mut());
        libc::setpgid(0, 0);
        fork_server(|| serve(Some(keeper)));
        isolate(&[]);
        libc::prctl(libc::PR_SET_NAME, c"hotcold-keeper".as_ptr());
        libc::prctl(libc::PR_SET_PDEATHSIG, RELEASE_KEEPER);
        libc::wait(null_mut());
        if std::os::unix::process::parent_id() == program {
            libc::sigwait(&release, &mut 0);
        }
    }
    exit()
}

/// Runs `serve` in a child of this process, which must have one thread.
fn fork_server(serve: impl FnOnce()) {
    // SAFETY: the child never returns.
    if unsafe { libc::fork() } == 0 {
        catch_unwind(AssertUnwindSafe(serve)).ok();
        exit();
    }
}

/// A child runs `prepare`, starts `serve` in a child of its own, and ends.
pub fn as_orphan(prepare: impl FnOnce(), serve: impl FnOnce()) -> Result<()> {
    // SAFETY: the child never returns, and glibc leaves `malloc` usable in it.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::setpgid(0, 0);
            prepare();
            fork_server(serve);
            exit();
        }
        if child < 0 {
            return Err(cannot("start the compiler's process")(std::io::Error::last_os_error()));
        }
        while libc::waitpid(child, null_mut(), 0) < 0 && *libc::__errno_location() == libc::EINTR {}
    }
    Ok(())
}

/// Runs `serve` as an orphan of a process that may have other threads.
///
/// A lock that another thread holds at a fork stays locked in the child for good. Such a child is
/// given up, and the next one gets more time to prove itself.
pub fn from_host(serve: impl FnOnce()) -> Result<()> {
    let mut serve = Some(serve);
    let mut serve = || serve.take().map_or((), |serve| serve());
    // The child's exit status would be lost to a host that reaps all children.
    let proof = files::in_memory(&[]).map_err(cannot("make a file"))?;
    for patience in (20..1000).step_by(20).map(Duration::from_millis) {
        let prove = || {
            try_locks(patience);
            proof.set_len(1).unwrap_or_else(|_| exit());
        };
        as_orphan(prove, &mut serve)?;
        if proof.metadata().map_err(cannot("read a file"))?.len() > 0 {
            return Ok(());
        }
    }
    Err(Error::System("cannot start the compiler's process: other threads keep libc locked".into()))
}

/// Takes the locks that the compiler needs and `fork` does not reset, or ends this process after
/// less than a second. LLVM registers exit handlers as it goes, and unwinding lists the libraries.
fn try_locks(patience: Duration) {
    extern "C" fn nothing() {}
    // SAFETY: signal sets and timers are plain data, and this process has no other use for the signal.
    unsafe {
        let (mut alarm, mut timer) = (std::mem::zeroed(), std::mem::zeroed::<libc::itimerval>());
        libc::sigaddset(&mut alarm, libc::SIGALRM);
        libc::signal(libc::SIGALRM, libc::SIG_DFL);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &alarm, null_mut());
        timer.it_value.tv_usec = patience.subsec_micros().into();
        libc::setitimer(libc::ITIMER_REAL, &timer, null_mut());
        // The optimizer would drop the registration of a handler that it sees to be empty.
        libc::atexit(std::hint::black_box(nothing));
        libraries::loaded();
        libc::alarm(0);
    }
}
