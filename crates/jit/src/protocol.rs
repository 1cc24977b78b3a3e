//! What the program's process and the compiler's process agree on. Both sides compile this file.
//!
//! They share one block of memory, the session, and wait on futexes in it. The program's side takes
//! no lock and holds no descriptor, so it works in a signal handler, after `fork`, and after the
//! program has closed all files. Addresses are offsets from the start of the image unless noted.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicU32, AtomicU64};

/// The first word of a session.
pub const MAGIC: u64 = u64::from_le_bytes(*b"hotcoldS");
/// The argument with which an image that was executed again starts a compiler for itself.
pub const SERVE_ARGUMENT: &core::ffi::CStr = c"--serve-image";
/// An executable image finds its session among the descriptors below this one.
pub const DESCRIPTORS_SEARCHED: u64 = 1024;
/// The visits or polls after which a function or a loop is optimized.
pub const HOT: u32 = 12;
/// The x87, SSE, AVX and AVX-512 parts of the processor's state, as a mask for XSAVE.
pub const SAVED_STATE: u32 = 0b1110_0111;

/// [`Entry::code`] of a function that cannot be compiled.
pub const FAILED: u32 = 1;
/// Set in [`Entry::code`] if no better code will follow.
pub const FINAL: u32 = 1 << 31;

/// The bits of [`Entry::wishes`].
pub const WANTS_CODE: u32 = 1;
pub const WANTS_FINAL_CODE: u32 = 2;
pub const IS_EXPECTED: u32 = 4;

/// The values of [`Header::exit`] after zero.
pub const EXIT_REQUESTED: u32 = 1;
pub const EXIT_GRANTED: u32 = 2;
/// The program has let go of the session's lock, and waits for the compiler to end.
pub const EXIT_AWAITS_END: u32 = 3;
/// The compiler will not end yet, as forked children still hold that lock.
pub const EXIT_WITHOUT_END: u32 = 4;
/// `SIGCONT`, which lets the keeper end. Unlike others, it may be sent after a change of user.
pub const RELEASE_KEEPER: i32 = 18;

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub start: u64,
    pub size: u64,
}

/// What an image tells its runtime. The gate's assembly reads the first two fields.
#[repr(C)]
#[derive(Default)]
pub struct Layout {
    /// The bytes that saving the vector registers takes.
    pub saved_size: u64,
    pub has_xsave: u64,
    /// The session's descriptor in a host program, and zero in an executable.
    pub descriptor: u64,
    /// The absolute address of a host program's handler, which takes the context and a [`Failure::value`], or zero.
    pub on_failure: u64,
    pub failure_context: u64,
    pub waits_for_loops: u64,
    pub functions: u64,
    /// Where the calls of each function go. Those of indirect functions follow.
    pub slots: u64,
    /// A [`Counter`] for each slot.
    pub counters: u64,
    /// Arrays of offsets.
    pub resolvers: Extent,
    pub constructors: Extent,
    pub destructors: Extent,
    /// Large constants, which have no bytes in the file.
    pub zeros: Extent,
    /// The GOT, and where in the session the compiler wants a copy of it.
    pub got: Extent,
    pub got_copy: u64,
    /// The path of the `hotcold-jit` command, as a C string.
    pub compiler: u64,
    /// The parts of the session, which follow each other.
    pub control: Extent,
    pub constants: Extent,
    pub data: Extent,
    pub code: Extent,
}

/// A function's state in one process. Its thunk reads the first two fields.
#[repr(C)]
pub struct Counter {
    /// The absolute address of the body.
    pub body: AtomicU64,
    pub calls_left: AtomicU64,
    /// The thread and the stack pointer of an early call.
    pub thread: AtomicU64,
    pub stack: AtomicU64,
}

#[repr(C)]
pub struct Header {
    pub magic: AtomicU64,
    /// A robust `pthread_mutex_t` that the compiler holds. The kernel marks it when that dies.
    pub heartbeat: [AtomicU32; 10],
    /// The absolute address of the image, once `is_connected`.
    pub base: AtomicU64,
    pub is_connected: AtomicU32,
    /// Whether a debugger needs to be able to put breakpoints into compiled code.
    pub is_traced: AtomicU32,
    /// Counts news. Idle compile threads wait on it.
    pub doorbell: AtomicU32,
    /// Whether news that the program does not wait for is worth waking a thread.
    pub has_idle_thread: AtomicU32,
    pub first_calls: AtomicU32,
    pub symbol_files: AtomicU32,
    pub late_imports: AtomicU32,
    pub exit: AtomicU32,
    /// A [`Failure`] whose text is to be printed at exit, or zero.
    pub farewell: AtomicU32,
    /// The hidden child of the program that is the compiler's parent, or zero if that is an orphan.
    pub keeper: AtomicU32,
    pub stalls: AtomicU64,
    pub nanoseconds_stalled: AtomicU64,
}

/// What both sides know of a function.
#[repr(C)]
pub struct Entry {
    /// Zero, [`FAILED`], or the body with or without [`FINAL`].
    pub code: AtomicU32,
    /// The [`Failure`] behind [`FAILED`].
    pub failure: AtomicU32,
    /// The newest [`Continuation`], or zero.
    pub continuations: AtomicU32,
    pub wishes: AtomicU32,
    /// Its place in the order of first calls, counted from one.
    pub first_call: AtomicU32,
    pub heat: AtomicU32,
    /// A running majority vote on which loop takes the time: its header, its lead, and all votes.
    pub hot_loop: AtomicU32,
    pub lead: AtomicU32,
    pub polls: AtomicU32,
    /// The polls since the function has had its final code.
    pub late_polls: AtomicU32,
}

#[repr(C)]
pub struct Continuation {
    pub older: u32,
    pub header: u32,
    /// Zero if it could not be compiled.
    pub code: u32,
    pub failure: u32,
}

/// An error, as a message and serialized for a host program.
#[repr(C)]
pub struct Failure {
    pub text: Extent,
    pub value: Extent,
}

#[repr(C)]
pub struct Stall {
    /// Nanoseconds of `CLOCK_MONOTONIC`. It is written last.
    pub start: AtomicU64,
    pub duration: AtomicU64,
    pub thread: AtomicU64,
    pub function: AtomicU64,
}

/// GDB's `jit_code_entry`. Its addresses are absolute.
#[repr(C)]
pub struct SymbolFile {
    pub older: AtomicU64,
    pub newer: AtomicU64,
    pub start: AtomicU64,
    pub size: AtomicU64,
}

/// A library's symbol that only compiling revealed, as one named in inline assembly.
#[repr(C)]
pub struct LateImport {
    /// A C string.
    pub name: AtomicU64,
    /// The absolute address, which the program's side looks up.
    pub address: AtomicU64,
}

/// The part of the session that both sides write.
#[derive(Clone, Copy)]
pub struct Control {
    pub header: &'static Header,
    pub entries: &'static [Entry],
    /// A bit for each entry that the compiler should look at.
    pub changed: &'static [AtomicU64],
    pub stalls: &'static [Stall],
    pub symbol_files: &'static [SymbolFile],
    pub late_imports: &'static [LateImport],
}

/// How many objects a program of so many functions may come to link.
pub const fn most_objects(functions: usize) -> usize {
    3 * functions + 4096
}

impl Control {
    const LATE_IMPORTS: usize = 1024;

    /// Has the compiler look at a function's entry: at once if it is urgent, or else when it likes.
    pub fn notify(&self, function: u32, is_urgent: bool) {
        if let Some(word) = self.changed.get(function as usize / 64) {
            word.fetch_or(1 << (function % 64), SeqCst);
        }
        self.header.doorbell.fetch_add(1, SeqCst);
        if is_urgent || self.header.has_idle_thread.load(SeqCst) != 0 {
            crate::sys::wake(&self.header.doorbell);
        }
    }

    pub const fn size(functions: usize) -> usize {
        size_of::<Header>()
            + functions * size_of::<Entry>()
            + functions.div_ceil(64) * size_of::<AtomicU64>()
            + most_objects(functions) * (size_of::<Stall>() + size_of::<SymbolFile>())
            + Self::LATE_IMPORTS * size_of::<LateImport>()
    }

    /// # Safety
    /// `start` must be the absolute address of [`Control::size`] bytes that stay mapped.
    pub unsafe fn at(start: u64, functions: usize) -> Self {
        unsafe fn take<T>(next: &mut u64, count: usize) -> &'static [T] {
            let start = core::mem::replace(next, *next + (count * size_of::<T>()) as u64);
            // SAFETY: the promise made for `at`. All sizes are multiples of the alignment.
            unsafe { core::slice::from_raw_parts(start as *const T, count) }
        }
        let next = &mut (start + size_of::<Header>() as u64);
        // SAFETY: the caller's promise. Any bytes are valid for atomics.
        unsafe {
            Self {
                header: &*(start as *const Header),
                entries: take(next, functions),
                changed: take(next, functions.div_ceil(64)),
                stalls: take(next, most_objects(functions)),
                symbol_files: take(next, most_objects(functions)),
                late_imports: take(next, Self::LATE_IMPORTS),
            }
        }
    }
}
