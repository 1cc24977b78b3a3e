// why: a callee measures how far into its caller it was called, and another takes an argument from behind the call
// build: gcc -O2 -o prog $SRC $LDFLAGS
// copied: main
// skipped: caller: return address
// skipped: with_inline_argument: return address
#include <stdio.h>

unsigned with_inline_argument(void);
__asm__(
    ".text; .globl with_inline_argument; .type with_inline_argument, @function; .type fetch, @function\n"
    "fetch: .cfi_startproc\n"
    "  push %rbx; .cfi_adjust_cfa_offset 8\n"
    "  mov 8(%rsp), %rbx; mov (%rbx), %eax; addq $4, 8(%rsp)\n"
    "  pop %rbx; .cfi_adjust_cfa_offset -8; ret\n"
    ".cfi_endproc; .size fetch, .-fetch\n"
    "with_inline_argument: .cfi_startproc\n"
    "  call fetch; .long 0x00eb9090; ret\n"
    ".cfi_endproc; .size with_inline_argument, .-with_inline_argument");

__attribute__((noipa)) static long distance_from(void *function) {
  volatile char frame[40] = {0};
  return (char *)__builtin_return_address(0) - (char *)function + frame[7];
}

static long caller(int n);
static void *volatile caller_address = caller;

__attribute__((noipa)) static long caller(int n) { return n % 3 ? distance_from(caller_address) * 3 : n; }

int main(void) {
  long sum = 0;
  for (int n = 0; n < 1000; n++) sum += caller(n) + with_inline_argument();
  printf("%ld\n", sum);
}
