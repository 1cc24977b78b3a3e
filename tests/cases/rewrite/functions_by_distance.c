// why: a table gives functions by their distance from another, which the assembler folds without a relocation
// build: gcc -O2 -o prog $SRC $LDFLAGS
// copied: first second main
// skipped: third: read as data
#include <stdio.h>
#include <string.h>

unsigned first(unsigned x), third(unsigned x);
extern const int distances[];
__asm__(
    ".text; .globl first, third, distances; .type first, @function; .type second, @function; .type third, @function\n"
    "first: .cfi_startproc; imul $77777, %edi, %eax; ret; .cfi_endproc; .size first, .-first\n"
    ".p2align 6; second: .cfi_startproc; lea 123456(%rdi), %eax; ret; .cfi_endproc; .size second, .-second\n"
    "third: .cfi_startproc; lea 654321(%rdi), %eax; ret; .cfi_endproc; .size third, .-third\n"
    ".section .rodata; distances: .long 0, second - first; .text");

int main(void) {
  unsigned sum = 0;
  for (unsigned i = 0; i < 1000; i++) sum += ((unsigned (*)(unsigned))((char *)first + distances[i & 1]))(sum) + third(i);
  unsigned char start[8];
  volatile size_t length = 6;
  memcpy(start, third, length);
  printf("%u %x\n", sum, start[0]);
}
