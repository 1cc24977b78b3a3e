//! The registers of a process that starts, and of its first thread.

use core::arch::asm;

/// The signature with which glibc registers restartable sequences.
pub const RSEQ_SIGNATURE: usize = 0x5305_3053;

/// Jumps to `entry` with the registers that the kernel sets up at `exec`.
///
/// # Safety
/// `stack` must point at the number of arguments, and the code at `entry` must be ready to start.
pub unsafe fn enter(entry: usize, stack: *mut usize) -> ! {
    // SAFETY: as the caller says. A zero in `rdx` means that there is no function to call at exit.
    unsafe {
        asm!("mov rsp, rdi", "xor ebp, ebp", "jmp rax", in("rdi") stack, in("rax") entry, in("rdx") 0, options(noreturn))
    }
}

/// # Safety
/// The loader must have set up thread-local storage.
pub unsafe fn thread_pointer() -> usize {
    let thread: usize;
    // SAFETY: the first word of the thread's control block holds its own address.
    unsafe { asm!("mov {}, fs:0", out(reg) thread, options(nostack, readonly)) };
    thread
}
