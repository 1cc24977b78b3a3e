//! Where an executable image starts.

use crate::runtime::startup::prepare_process;

unsafe extern "C" {
    #[link_name = "hotcold.libc.__libc_start_main"]
    fn libc_start_main();
    #[link_name = "hotcold.main"]
    fn program_main();
}

/// An executable's entry point. libc takes `main`, `argc`, `argv`, a function to call before `main`,
/// one that it ignores, the loader's exit handler, and the top of the stack.
#[unsafe(naked)]
#[unsafe(export_name = "hotcold.start")]
extern "C" fn start() {
    core::arch::naked_asm!(
        ".cfi_startproc", ".cfi_undefined rip",
        "xor ebp, ebp", "mov r9, rdx", "pop rsi", "mov rdx, rsp",
        "and rsp, -16", "push rax", "push rsp",
        "xor r8d, r8d", "lea rcx, [rip + {prepare}]", "lea rdi, [rip + {main}]",
        "call {start_main}", "hlt",
        ".cfi_endproc",
        prepare = sym prepare_process,
        main = sym program_main,
        start_main = sym libc_start_main,
    )
}
