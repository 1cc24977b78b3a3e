// why: a pointer to a function without an unwind entry looks like the end of the function before it, but bounds nothing
// build: gcc -O2 -fno-toplevel-reorder -o prog $SRC $LDFLAGS
// copied: first between
#include <stdio.h>

__attribute__((noipa)) int first(int n) { return n % 3 ? n * 3 + 1 : n / 5; }
__attribute__((noipa)) int between(int n) { return n % 7 ? n / 2 : n * 5; }

int unknown(int);
asm(".text; .p2align 4; .type bulk, @function; bulk: .cfi_startproc; .fill 0x1ffff, 1, 0x90; ret; .cfi_endproc\n"
    ".size bulk, . - bulk; unknown: lea 4(%rdi), %eax; ret");

__attribute__((noipa)) int both(int (*one)(int), int (*other)(int), int n) { return one(n) + other(n); }

int main(void) {
  int sum = 0;
  for (int i = 0; i < 100; i++) sum += between(both(first, unknown, i));
  printf("%d\n", sum);
}
