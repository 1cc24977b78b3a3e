// One case of `pick` leads through sixty jumps backwards, along which liveness has to be carried.
int pick(int index);
__asm__(".text\n.type pick, @function\npick: .cfi_startproc\n"
        "  and $1, %edi\n  lea .Ltable(%rip), %rdx\n  movslq (%rdx,%rdi,4), %rax\n  add %rdx, %rax\n  jmp *%rax\n"
        "1: mov $7, %eax\n  ret\n"
        ".rept 30\n2: jmp 1b\n1: jmp 2b\n.endr\n"
        ".Lfar: jmp 1b\n"
        ".Lnear: mov $8, %eax\n  ret\n"
        ".cfi_endproc\n.size pick, . - pick\n"
        ".section .rodata\n.Ltable: .long .Lfar - .Ltable, .Lnear - .Ltable\n.text\n");

int main(int argc, char **argv) { return pick(argc); }
