//! System calls, as the module has no C library.

use crate::table::Stamp;
use core::arch::asm;
use core::ffi::CStr;
use core::ops::Range;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::SeqCst;

pub const PAGE: usize = 4096;
pub const PATH_MAX: usize = 4096;
pub const OWN_PROGRAM: &CStr = c"/proc/self/exe";

pub const READ: usize = 1;
pub const WRITE: usize = 2;
pub const EXECUTE: usize = 4;

pub const PRIVATE: usize = 2;
pub const FIXED: usize = 0x10;
pub const ANONYMOUS: usize = 0x20;
pub const FIXED_NOREPLACE: usize = 0x10_0000;

const CLOSE_ON_EXEC: usize = 0x8_0000;

#[derive(Clone, Copy)]
pub enum Call {
    Write = 1,
    Close = 3,
    Fstat = 5,
    Mmap = 9,
    Mprotect = 10,
    Munmap = 11,
    Brk = 12,
    Pread = 17,
    Madvise = 28,
    Execve = 59,
    Readlink = 89,
    ExitGroup = 231,
    Openat = 257,
    Dup3 = 292,
    MemfdCreate = 319,
    Rseq = 334,
}

/// # Safety
/// The arguments must be valid for the call, and it must not take away memory that is in use.
pub unsafe fn call<const N: usize>(call: Call, arguments: [usize; N]) -> Option<usize> {
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let result: usize;
    // SAFETY: this is the kernel's calling convention; the caller vouches for the rest.
    unsafe {
        asm!("syscall", inlateout("rax") call as usize => result, in("rdi") argument(0), in("rsi") argument(1),
            in("rdx") argument(2), in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            out("rcx") _, out("r11") _, options(nostack));
    }
    (result < 4095usize.wrapping_neg()).then_some(result)
}

/// Ends the process as a loader does that cannot load.
pub fn abort() -> ! {
    const MESSAGE: &[u8] = b"hotcold: cannot map the program\n";
    loop {
        // SAFETY: the message is as long as the call is told.
        unsafe {
            call(Call::Write, [2, MESSAGE.as_ptr() as usize, MESSAGE.len()]);
            call(Call::ExitGroup, [127]);
        }
    }
}

/// Zeros that last as long as the process, and begin a page.
pub fn allocate(length: usize) -> Option<&'static mut [u8]> {
    // SAFETY: the mapping is new, large enough, and never unmapped.
    unsafe {
        let start = call(Call::Mmap, [0, length, READ | WRITE, PRIVATE | ANONYMOUS, usize::MAX])?;
        Some(core::slice::from_raw_parts_mut(start as *mut u8, length))
    }
}

/// A copy, followed by a zero, that lasts as long as the process.
pub fn leak(bytes: &[u8]) -> Option<&'static mut [u8]> {
    let copy = &mut allocate(bytes.len() + 1)?[..bytes.len()];
    copy.copy_from_slice(bytes);
    Some(copy)
}

/// Gives private pages the contents that they were mapped with.
///
/// # Safety
/// Nothing may rely on what was written to them.
pub unsafe fn discard_writes(pages: Range<usize>) -> Option<()> {
    const DONT_NEED: usize = 4;
    // SAFETY: as the caller says.
    unsafe { call(Call::Madvise, [pages.start, pages.end - pages.start, DONT_NEED]) }.map(drop)
}

/// Some emulators take `discard_writes` for mere advice.
pub fn can_discard_writes() -> bool {
    #[repr(align(4096))]
    struct Page(AtomicU8);
    static TRIAL: Page = Page(AtomicU8::new(1));
    TRIAL.0.store(2, SeqCst);
    let start = (&raw const TRIAL).expose_provenance();
    // SAFETY: the page holds nothing else.
    unsafe { discard_writes(start..start + PAGE) }.is_some() && TRIAL.0.load(SeqCst) == 1
}

pub fn stamp(descriptor: usize) -> Option<Stamp> {
    let mut stat = [0u64; 18];
    // SAFETY: the array has the size of `struct stat`.
    unsafe { call(Call::Fstat, [descriptor, stat.as_mut_ptr() as usize]) }?;
    Some(Stamp::new(stat[0], stat[1], stat[6], [stat[13], stat[14]]))
}

/// An open descriptor.
pub struct File(pub usize);

impl File {
    pub fn open(path: &CStr) -> Option<Self> {
        const CURRENT_FOLDER: usize = -100isize as usize;
        // SAFETY: the path ends in a zero.
        unsafe { call(Call::Openat, [CURRENT_FOLDER, path.as_ptr() as usize, CLOSE_ON_EXEC]) }.map(Self)
    }

    /// Opens the path that `parts` make together.
    pub fn open_joined(parts: &[&[u8]]) -> Option<Self> {
        let mut path = [0; PATH_MAX];
        let mut rest = &mut path[..];
        for part in parts {
            rest.split_off_mut(..part.len())?.copy_from_slice(part);
        }
        Self::open(CStr::from_bytes_until_nul(&path).ok()?)
    }

    pub fn in_memory() -> Option<Self> {
        // SAFETY: the name ends in a zero.
        unsafe { call(Call::MemfdCreate, [c"hotcold".as_ptr() as usize]) }.map(Self)
    }

    pub fn read_start<'b>(&self, buffer: &'b mut [u8]) -> Option<&'b [u8]> {
        // SAFETY: the buffer is as long as the call is told.
        let length = unsafe { call(Call::Pread, [self.0, buffer.as_mut_ptr() as usize, buffer.len(), 0]) }?;
        buffer.get(..length)
    }

    pub fn write(&self, bytes: &[u8]) -> Option<()> {
        // SAFETY: the bytes are as long as the call is told.
        let written = unsafe { call(Call::Write, [self.0, bytes.as_ptr() as usize, bytes.len()]) }?;
        (written == bytes.len()).then_some(())
    }

    /// From now on, `descriptor` is this file.
    pub fn replace(self, descriptor: usize) {
        // SAFETY: the call touches no memory.
        unsafe { call(Call::Dup3, [self.0, descriptor, CLOSE_ON_EXEC]) };
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        unsafe { call(Call::Close, [self.0]) };
    }
}
