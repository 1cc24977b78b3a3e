//! Finding the compiler, and waiting for it.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicI64, AtomicU32, AtomicU64};

use super::failure::exit;
use super::image::{address, control, layout};
use crate::protocol::{DESCRIPTORS_SEARCHED, Extent, MAGIC, SERVE_ARGUMENT};
use crate::sys::{self, PRCTL, call};

const READ: u64 = 0;
const OPEN: u64 = 2;
const CLOSE: u64 = 3;
const MMAP: u64 = 9;
const MPROTECT: u64 = 10;
const MUNMAP: u64 = 11;
const PREAD: u64 = 17;
const PWRITE: u64 = 18;
const DUP2: u64 = 33;
const GETPID: u64 = 39;
const CLONE: u64 = 56;
const FORK: u64 = 57;
const EXECVE: u64 = 59;
const WAIT4: u64 = 61;
const FCNTL: u64 = 72;
const FLOCK: u64 = 73;
const SETPGID: u64 = 109;
const PIPE2: u64 = 293;
const MEMFD_CREATE: u64 = 319;
const CLOSE_RANGE: u64 = 436;

const F_GET_SEALS: u64 = 1034;
const LOCK_SH: u64 = 1;
const O_RDWR: u64 = 2;
const O_CLOEXEC: u64 = 1 << 19;
const PR_SET_CHILD_SUBREAPER: u64 = 36;
const PR_GET_CHILD_SUBREAPER: u64 = 37;
const PROT_READ: u64 = 1;
const PROT_WRITE: u64 = 2;
const PROT_EXEC: u64 = 4;
const MAP_SHARED: u64 = 1;
const MAP_PRIVATE: u64 = 2;
const MAP_FIXED: u64 = 0x10;
const FUTEX_OWNER_DIED: u32 = 1 << 30;
/// How often, in nanoseconds, a waiting thread checks that the compiler lives.
const PATIENCE: u64 = 200_000_000;

/// The process that connected. Those that it forks share its session.
static PROCESS: AtomicI64 = AtomicI64::new(0);
/// The address of the one page that holds the session's lock, or zero if all its mappings do.
static LOCK_PAGE: AtomicU64 = AtomicU64::new(0);

unsafe extern "C" {
    /// Where `argc` lies, followed by the arguments and the environment.
    #[link_name = "hotcold.libc.__libc_stack_end"]
    static STACK_END: *const u64;
}

fn process() -> i64 {
    // SAFETY: the call has no precondition.
    unsafe { call(GETPID, []) }
}

/// Whether this is the process that connected, and not a forked child.
pub fn is_first_process() -> bool {
    PROCESS.load(SeqCst) == process()
}

/// Whether an address is near the top of the stack that the process began with. Linux maps nothing else so close.
pub fn is_on_first_stack(address: u64) -> bool {
    // SAFETY: the loader sets it once, before any of the image's code runs.
    (unsafe { STACK_END } as u64).wrapping_sub(address) < 64 << 20
}

/// Maps the session. The loader calls this as it relocates the image, which is before a library's
/// constructor or the loader itself can call the program's `malloc`.
#[unsafe(export_name = "hotcold.connect")]
extern "C" fn connect() -> u64 {
    let layout = layout();
    let inherited = || (0..DESCRIPTORS_SEARCHED).find(|&descriptor| is_session(descriptor));
    let descriptor = match layout.descriptor {
        0 => inherited().map_or_else(start_compiler, separate_lock),
        given => given,
    };
    let map = |part: Extent, rights: u64, sharing: u64| {
        let (start, offset) = (address(part.start), part.start - layout.control.start);
        // SAFETY: the image keeps these addresses free for the session.
        if unsafe { call(MMAP, [start, part.size, rights, sharing | MAP_FIXED, descriptor, offset]) } < 0 {
            exit(b"hotcold-jit: cannot map the memory for compiled code\n");
        }
    };
    map(layout.control, PROT_READ | PROT_WRITE, MAP_SHARED);
    map(layout.constants, PROT_READ, MAP_SHARED);
    // A private page shows what the compiler writes until this process, or a debugger, writes to it.
    // So the compiler starts each object on a new page there.
    map(layout.data, PROT_READ | PROT_WRITE, MAP_PRIVATE);
    let header = control().header;
    map(layout.code, PROT_READ | PROT_EXEC, if header.is_traced.load(SeqCst) != 0 { MAP_PRIVATE } else { MAP_SHARED });
    // The kernel makes such memory writable, whatever the program header says.
    // SAFETY: nothing may write to constants.
    unsafe { call(MPROTECT, [address(layout.zeros.start), layout.zeros.size, PROT_READ]) };
    let (got, copy) = (layout.got, layout.got_copy - layout.control.start);
    // SAFETY: the kernel only reads the GOT, which the loader has filled by now.
    if unsafe { call(PWRITE, [descriptor, address(got.start), got.size, copy]) } != got.size as i64 {
        exit(b"hotcold-jit: cannot write to the memory for compiled code\n");
    }
    if layout.descriptor == 0 {
        // SAFETY: the descriptor was meant for this function alone.
        unsafe { call(CLOSE, [descriptor]) };
    }
    PROCESS.store(process(), SeqCst);
    header.base.store(address(0u64), SeqCst);
    header.is_connected.store(1, SeqCst);
    sys::wake(&header.is_connected);
    0
}

/// A mapping holds the lock of the open file that it was made from. This leaves the lock to one page,
/// which [`release_lock`] can drop, and gives the descriptor from which to map the rest.
fn separate_lock(locked: u64) -> u64 {
    let mut path = *b"/proc/self/fd/\0\0\0\0\0";
    // The runtime must not be able to panic, even in theory.
    let digits = [1000, 100, 10, 1].into_iter().filter(|&unit| unit <= locked.max(1));
    for (letter, unit) in path.iter_mut().skip(b"/proc/self/fd/".len()).zip(digits) {
        *letter = b'0' + (locked.checked_div(unit).unwrap_or(0) % 10) as u8;
    }
    // SAFETY: the path is a C string, and the kernel chooses where the page goes.
    unsafe {
        let page = call(MMAP, [0, 1, 0, MAP_SHARED, locked, 0]);
        let unlocked = if page < 0 { page } else { call(OPEN, [path.as_ptr() as u64, O_RDWR]) };
        if unlocked < 0 {
            return locked;
        }
        LOCK_PAGE.store(page as u64, SeqCst);
        call(CLOSE, [locked]);
        unlocked as u64
    }
}

/// Lets the compiler end before this process does, unless forked children still need it.
pub fn release_lock() {
    match LOCK_PAGE.load(SeqCst) {
        0 => {}
        // SAFETY: nothing uses the page.
        page => _ = unsafe { call(MUNMAP, [page, 1]) },
    }
}

fn is_session(descriptor: u64) -> bool {
    let mut magic = 0u64;
    // SAFETY: the kernel writes at most eight bytes. Only a file in memory has seals to ask for.
    unsafe {
        call(FCNTL, [descriptor, F_GET_SEALS]) >= 0
            && call(PREAD, [descriptor, &raw mut magic as u64, 8, 0]) == 8
            && magic == MAGIC
    }
}

/// For a program that has executed itself again. Gives the descriptor of a new session.
fn start_compiler() -> u64 {
    let mut is_reaper = 0u32;
    // SAFETY: no other thread exists yet. The kernel reads a C string and writes one number.
    let session = unsafe {
        let session = call(MEMFD_CREATE, [c"hotcold-jit".as_ptr() as u64]) as u64;
        call(FLOCK, [session, LOCK_SH]);
        call(PRCTL, [PR_GET_CHILD_SUBREAPER, &raw mut is_reaper as u64]);
        if is_reaper != 0 || process() == 1 {
            run_command_apart(session)
        } else {
            run_command(session)
        }
        session
    };
    sys::discard_child_signal();
    if !is_session(session) {
        exit(b"hotcold-jit: the program cannot start again without its compiler\n");
    }
    session
}

/// The command gets the session as its standard input and this image as its standard output, and
/// exits once a compiler is serving them.
///
/// # Safety
/// The process must have one thread.
unsafe fn run_command(session: u64) {
    // SAFETY: the caller's promise, and all pointers are to C strings or lists of them.
    unsafe {
        let child = call(FORK, []);
        if child == 0 {
            call(DUP2, [session, 0]);
            call(DUP2, [call(OPEN, [c"/proc/self/exe".as_ptr() as u64]) as u64, 1]);
            let arguments = [address(layout().compiler), SERVE_ARGUMENT.as_ptr() as u64, 0];
            let environment = STACK_END.add(*STACK_END as usize + 2);
            call(EXECVE, [arguments[0], arguments.as_ptr() as u64, environment as u64]);
            exit(b"hotcold-jit: the command that made this program is gone\n");
        }
        if child < 0 {
            exit(b"hotcold-jit: cannot start the compiler's process\n");
        }
        call(WAIT4, [child as u64]);
    }
}

/// A program that adopts orphans would get the compiler as its child, and `wait` for it forever. So a
/// child without an exit signal, which `wait` does not see, runs the command and adopts the compiler.
///
/// # Safety
/// As for [`run_command`].
unsafe fn run_command_apart(session: u64) {
    let (mut ends, mut byte) = ([0u32; 2], 0u8);
    // SAFETY: the caller's promise. The kernel writes two descriptors and at most one byte.
    unsafe {
        if call(PIPE2, [ends.as_mut_ptr() as u64, O_CLOEXEC]) < 0 {
            return;
        }
        if call(CLONE, []) == 0 {
            call(SETPGID, []);
            call(PRCTL, [PR_SET_CHILD_SUBREAPER, 1]);
            run_command(session);
            // This also ends the pipe. The first call needs Linux 5.9.
            if call(CLOSE_RANGE, [0, u32::MAX.into()]) < 0 {
                (0..DESCRIPTORS_SEARCHED + u64::from(ends[1])).for_each(|descriptor| _ = call(CLOSE, [descriptor]));
            }
            call(WAIT4, [u64::MAX]);
            exit(b"");
        }
        call(CLOSE, [ends[1].into()]);
        call(READ, [ends[0].into(), &raw mut byte as u64, 1]);
        call(CLOSE, [ends[0].into()]);
    }
}

/// Whether the compiler's process has ended.
pub fn is_over() -> bool {
    control().header.heartbeat[0].load(SeqCst) & FUTEX_OWNER_DIED != 0
}

/// Waits a while for the compiler to change a word.
pub fn wait(word: &AtomicU32, seen: u32) {
    sys::wait(word, seen, Some(PATIENCE));
}
