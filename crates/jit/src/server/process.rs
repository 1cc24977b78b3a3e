//! The compiler's process: its descriptors, signals and threads, and its end.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
use std::ptr::null_mut;

use super::fatal::report_fatal_error;
use crate::error::{Error, Result, cannot};
use crate::options::address_limit;

/// The signals by which LLVM dies of damaged input.
const FAULTS: [c_int; 6] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT, libc::SIGTRAP];
const SIGNAL_STACK_SIZE: usize = 256 << 10;
pub const SMALL_STACK: usize = 256 << 10;

/// Nothing needs cleaning up, and a host's exit handlers must not run here.
pub fn exit() -> ! {
    // SAFETY: the call has no precondition.
    unsafe { libc::_exit(0) }
}

/// Lets go of the program's files, whose readers would wait for this process, and of its signals: a
/// handler for `SIGTERM` may need code after a whole service has been sent that.
pub fn isolate(kept: &[RawFd]) {
    extern "C" fn on_fault(signal: c_int) {
        report_fatal_error(|| format!("LLVM crashed on it with signal {signal}, so the IR is probably damaged"));
    }
    let open = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<RawFd> = open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    // SAFETY: this process never returns to the owners of the descriptors. Signal sets are plain data.
    unsafe {
        open.iter().filter(|descriptor| !kept.contains(descriptor)).for_each(|&descriptor| _ = libc::close(descriptor));
        let (mut blocked, mut action) = (std::mem::zeroed(), std::mem::zeroed::<libc::sigaction>());
        libc::sigfillset(&mut blocked);
        (action.sa_sigaction, action.sa_flags) = (on_fault as *const () as usize, libc::SA_ONSTACK);
        for signal in FAULTS {
            libc::sigaction(signal, &action, null_mut());
            libc::sigdelset(&mut blocked, signal);
        }
        libc::signal(libc::SIGALRM, libc::SIG_DFL);
        libc::sigdelset(&mut blocked, libc::SIGALRM);
        libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, null_mut());
        libc::prctl(libc::PR_SET_NAME, c"hotcold-jit".as_ptr());
        // Each of glibc's arenas reserves 64 MiB.
        libc::mallopt(libc::M_ARENA_MAX, (address_limit() >> 28).clamp(1, 64) as c_int);
    }
    // What LLVM prints must not land in a file that takes the number of a standard stream.
    let null = || File::options().read(true).write(true).open("/dev/null").ok();
    while let Some(filler) = null().filter(|file| file.as_raw_fd() <= libc::STDERR_FILENO) {
        _ = filler.into_raw_fd();
    }
}

/// Opens the session anew, and ends this process when the program is gone.
///
/// The program's own open file has a shared lock. Its mappings keep that, also in the processes
/// that it forks, until the last of them exits or executes something else.
pub fn follow_program(inherited: File) -> Result<&'static File> {
    let own = File::options().read(true).write(true).open(format!("/proc/self/fd/{}", inherited.as_raw_fd()));
    let own = &*Box::leak(Box::new(own.map_err(cannot("open the memory for compiled code through /proc"))?));
    spawn(SMALL_STACK, || {
        while own.lock().is_err_and(|error| error.kind() == std::io::ErrorKind::Interrupted) {}
        exit();
    })?;
    Ok(own)
}

/// LLVM recurses on some inputs. Only the pages that it touches cost memory, but all of them count
/// against a limit on addresses.
pub fn compile_stack_size() -> usize {
    (address_limit() as usize / 64).clamp(8 << 20, 256 << 20)
}

/// Starts a detached thread. One of `std`'s takes a lock that a host's thread may have held at the fork.
pub fn spawn<F: FnOnce() + Send + 'static>(stack_size: usize, work: F) -> Result<()> {
    extern "C" fn start<F: FnOnce()>(work: *mut c_void) -> *mut c_void {
        let ss_sp = Vec::<u8>::with_capacity(SIGNAL_STACK_SIZE).leak().as_mut_ptr().cast();
        // SAFETY: the stack is never freed, and `spawn` passed a boxed `F`.
        unsafe {
            libc::sigaltstack(&libc::stack_t { ss_sp, ss_flags: 0, ss_size: SIGNAL_STACK_SIZE }, null_mut());
            Box::from_raw(work.cast::<F>())();
        }
        null_mut()
    }
    let work = Box::into_raw(Box::new(work)).cast();
    // SAFETY: the attributes are initialized before use.
    let status = unsafe {
        let (mut attributes, mut thread) = (std::mem::zeroed(), 0);
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setstacksize(&mut attributes, stack_size);
        libc::pthread_attr_setdetachstate(&mut attributes, libc::PTHREAD_CREATE_DETACHED);
        let status = libc::pthread_create(&mut thread, &attributes, start::<F>, work);
        libc::pthread_attr_destroy(&mut attributes);
        status
    };
    match status {
        0 => Ok(()),
        _ => {
            Err(Error::System(format!("cannot start a compile thread: {}", std::io::Error::from_raw_os_error(status))))
        }
    }
}
