//! What the runtime cannot say in Rust.

/// A number that tells this thread from others.
pub fn thread() -> u64 {
    let pointer;
    // SAFETY: the ABI keeps the thread pointer at the start of the block that it points to.
    unsafe { core::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly)) };
    pointer
}

/// GDB keeps a breakpoint here.
#[unsafe(naked)]
#[unsafe(export_name = "__jit_debug_register_code")]
pub extern "C" fn register_code() {
    core::arch::naked_asm!(".cfi_startproc", "ret", ".cfi_endproc")
}
