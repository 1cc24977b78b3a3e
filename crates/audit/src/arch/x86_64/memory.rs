//! The few functions of a C library that compiled Rust code calls.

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
