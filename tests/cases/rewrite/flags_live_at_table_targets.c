// why: a comparison before a jump through a table is read at the table's targets, so the copy may not test the index
// build: gcc -O2 -o prog $SRC $LDFLAGS
// copied: choose main
#include <stdio.h>

int choose(unsigned long kind, int value);
__asm__(
    ".text; .globl choose; .type choose, @function\n"
    "choose: .cfi_startproc\n"
    "  cmp $500, %esi\n"
    "  lea 9f(%rip), %rcx; movslq (%rcx,%rdi,4), %rdx; lea (%rcx,%rdx), %rdx; jmp *%rdx\n"
    "1: mov $10, %eax; jl 3f; mov $20, %eax; ret\n"
    "2: mov $30, %eax; je 3f; mov $40, %eax\n"
    "3: ret\n"
    ".cfi_endproc; .size choose, .-choose\n"
    ".section .rodata; .p2align 2; 9: .long 1b - 9b, 2b - 9b; .text");

int main(void) {
  long sum = 0;
  for (int i = 0; i < 1000; i++) sum = sum * 3 % 1000003 + choose(i & 1 ^ 1, i);
  printf("%ld\n", sum);
}
