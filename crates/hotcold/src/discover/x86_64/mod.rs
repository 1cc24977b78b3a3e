//! Reads a traced thread's program counter on an x86-64 host.

use libc::pid_t;

/// The program counter of a stopped thread, unless it is in a system call.
pub fn program_counter(thread: pid_t) -> Option<u64> {
    // SAFETY: the structure holds only integers, and is the one that the request fills in.
    let registers = unsafe {
        let mut registers = std::mem::zeroed::<libc::user_regs_struct>();
        (libc::ptrace(libc::PTRACE_GETREGS, thread, 0usize, &raw mut registers) == 0).then_some(registers)?
    };
    // Outside a system call, the kernel gives -1 as its number.
    (registers.orig_rax.cast_signed() < 0).then_some(registers.rip)
}
