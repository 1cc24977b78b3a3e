// why: assembly routines take and return a condition in the flags, across calls and returns
// build: gcc -O2 -o prog $SRC $LDFLAGS
// copied: classify is_round choose main
#include <stdio.h>

unsigned classify(unsigned x);
__asm__(
    ".text; .globl classify; .type classify, @function; .type is_round, @function; .type choose, @function\n"
    "is_round: .cfi_startproc; test $7, %edi; js 1f; mov $0, %ecx\n1: ret; .cfi_endproc; .size is_round, .-is_round\n"
    "choose: .cfi_startproc; mov $5, %eax; jz 1f; mov $11, %eax\n1: ret; .cfi_endproc; .size choose, .-choose\n"
    "classify: .cfi_startproc\n"
    "  call is_round; jz 1f\n"
    "  cmp $100, %edi; ja 2f\n"
    "2: call choose; ret\n"
    "1: mov $1, %eax; ret\n"
    ".cfi_endproc; .size classify, .-classify");

int main(void) {
  unsigned sum = 0;
  for (unsigned i = 0; i < 3000; i++) sum = sum * 3 + classify(i % 200);
  printf("%u\n", sum);
}
