//! The system calls of Linux on x86-64: their numbers, their registers, and the layout of `struct stat`.

use core::arch::asm;

pub const PAGE: usize = 4096;
pub const STAT_WORDS: usize = 18;

/// A value with a page to itself.
#[repr(align(4096))]
pub struct PageAligned<T>(pub T);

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

/// A file's device, inode, size, and the seconds and nanoseconds of its ctime.
pub fn stat_fields(stat: &[u64; STAT_WORDS]) -> [u64; 5] {
    [stat[0], stat[1], stat[6], stat[13], stat[14]]
}
