//! Files and memory through raw system calls, since the module has no C library.

use crate::arch::{Call, PAGE, PageAligned, STAT_WORDS, call, stat_fields};
use crate::table::Stamp;
use core::ffi::CStr;
use core::ops::Range;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::SeqCst;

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

/// Ends the process with status 127, as a loader does that cannot load a program.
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

/// Maps zeroed pages that are never freed.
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

/// Tests whether `discard_writes` works. Some emulators ignore `MADV_DONTNEED`.
pub fn can_discard_writes() -> bool {
    static TRIAL: PageAligned<AtomicU8> = PageAligned(AtomicU8::new(1));
    TRIAL.0.store(2, SeqCst);
    let start = (&raw const TRIAL).expose_provenance();
    // SAFETY: the page holds nothing else.
    unsafe { discard_writes(start..start + PAGE) }.is_some() && TRIAL.0.load(SeqCst) == 1
}

pub fn stamp(descriptor: usize) -> Option<Stamp> {
    let mut stat = [0u64; STAT_WORDS];
    // SAFETY: the array has the size of `struct stat`.
    unsafe { call(Call::Fstat, [descriptor, stat.as_mut_ptr() as usize]) }?;
    let [device, inode, size, seconds, nanoseconds] = stat_fields(&stat);
    Some(Stamp::new(device, inode, size, [seconds, nanoseconds]))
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

    /// Makes `descriptor` refer to this file.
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
