# The call and the jump after it have different landing pads, which begin alike. Only the jump leads to the second.
        .globl main
        .type main, @function
main:   .cfi_startproc
        .cfi_personality 0x9b, personality
        .cfi_lsda 0x1b, .Llsda
        push %rbx
        .cfi_def_cfa_offset 16
.Lcall: call getpid
.Ljump: jmp .Ldone
.Lfirst_pad:
        test %eax, %eax
        je .Ldone
        mov $1, %ebx
        jmp .Ldone
.Lsecond_pad:
        test %eax, %eax
        je .Ldone
        mov $2, %ebx
.Ldone: xor %eax, %eax
        pop %rbx
        .cfi_def_cfa_offset 8
        ret
.Lend:  .cfi_endproc
        .size main, .-main

        .section .gcc_except_table, "a"
.Llsda: .byte 0xff, 0xff, 1
        .uleb128 2f - 1f
        # Start, length, landing pad, action.
1:      .uleb128 0, .Lcall - main, 0, 0
        .uleb128 .Lcall - main, .Ljump - .Lcall, .Lfirst_pad - main, 0
        .uleb128 .Ljump - main, .Lfirst_pad - .Ljump, .Lsecond_pad - main, 0
        .uleb128 .Lfirst_pad - main, .Lend - .Lfirst_pad, 0, 0
2:
        .data
personality:
        .quad __gxx_personality_v0
        .section .note.GNU-stack, "", @progbits
