//! The way from a function's thunk into [`enter`] and on to the body.

use crate::protocol::SAVED_STATE;
use crate::runtime::calls::enter;
use crate::runtime::image::LAYOUT;

/// Reached with the function's number and the return address on the stack. All registers are kept,
/// as calling conventions differ in which ones carry arguments.
#[unsafe(naked)]
#[unsafe(export_name = "hotcold.gate")]
extern "C" fn gate() {
    core::arch::naked_asm!(
        ".cfi_startproc", ".cfi_def_cfa_offset 16",
        "push rbp", ".cfi_def_cfa_offset 24", ".cfi_offset rbp, -24",
        "mov rbp, rsp", ".cfi_def_cfa_register rbp",
        "push rax", "push rcx", "push rdx", "push rsi", "push rdi",
        "push r8", "push r9", "push r10", "push r11",
        "sub rsp, [rip + {layout}]",
        "and rsp, -64",
        "cmp qword ptr [rip + {layout} + 8], 0", "jne 2f",
        "fxsave64 [rsp]", "jmp 3f",
        // XRSTOR faults unless the parts of the header that XSAVE leaves alone are zero.
        "2:", "xor edx, edx",
        ".irp at, 512, 520, 528, 536, 544, 552, 560, 568", "mov [rsp + \\at], rdx", ".endr",
        "mov eax, {state}", "xsave64 [rsp]",
        "3:", "mov edi, [rbp + 8]", "mov rsi, rbp",
        "call {enter}",
        "mov [rbp + 8], rax",
        "cmp qword ptr [rip + {layout} + 8], 0", "jne 4f",
        "fxrstor64 [rsp]", "jmp 5f",
        "4:", "xor edx, edx", "mov eax, {state}", "xrstor64 [rsp]",
        "5:", "lea rsp, [rbp - 72]",
        "pop r11", "pop r10", "pop r9", "pop r8",
        "pop rdi", "pop rsi", "pop rdx", "pop rcx", "pop rax",
        "pop rbp", ".cfi_def_cfa rsp, 16", ".cfi_restore rbp",
        // The target is left in the red zone, which signals respect.
        "add rsp, 8", ".cfi_def_cfa_offset 8",
        "jmp [rsp - 8]",
        ".cfi_endproc",
        state = const SAVED_STATE,
        layout = sym LAYOUT,
        enter = sym enter,
    )
}
