//! What the loader looks for in the module, and what compiled code expects of a C library.

/// Unlike `la_version`, a constructor is told where the arguments are.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(i32, *mut *mut u8) = crate::start;

/// Reached only if the constructor did nothing. Zero would have the module dropped, but crashes glibc before 2.30.
#[unsafe(no_mangle)]
extern "C" fn la_version(_: u32) -> u32 {
    1
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    crate::system::abort()
}

core::arch::global_asm!(
    ".globl memcpy, memset, memcmp, bcmp, strlen, rust_eh_personality
     .hidden memcpy, memset, memcmp, bcmp, strlen, rust_eh_personality
    memcpy:
        mov rax, rdi
        mov rcx, rdx
        rep movsb
        ret
    memset:
        mov r8, rdi
        mov eax, esi
        mov rcx, rdx
        rep stosb
        mov rax, r8
        ret
    memcmp:
    bcmp:
        xor eax, eax
        xor r8d, r8d
    2:  cmp r8, rdx
        je 3f
        movzx eax, byte ptr [rdi + r8]
        movzx ecx, byte ptr [rsi + r8]
        inc r8
        sub eax, ecx
        jz 2b
    3:  ret
    strlen:
        mov rax, -1
    4:  inc rax
        cmp byte ptr [rdi + rax], 0
        jne 4b
        ret
    rust_eh_personality:
        ud2"
);
