// why: a runtime walks frame pointers and looks each return address up in a table of plain numbers
// build: gcc -O2 -fno-omit-frame-pointer -fno-pie -no-pie -o prog $SRC $LDFLAGS
// copied: look_up main
// skipped: managed: address
#include <stdio.h>

extern const struct { void *address; long slots; } frames[2];
long managed(long n);
__asm__(
    ".text; .globl managed, frames; .type managed, @function\n"
    "managed: .cfi_startproc\n"
    "  push %rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16; mov %rsp, %rbp\n"
    "  test $1, %dil; jz 3f\n"
    "  call collect\n1: pop %rbp; ret\n"
    "3: call collect\n2: pop %rbp; ret\n"
    ".cfi_endproc; .size managed, .-managed\n"
    ".section .rodata; .p2align 3; frames: .quad 1b, 3, 2b, 5; .text");

__attribute__((noipa)) static long look_up(void **frame) {
  for (int n = 0; n < 2; n++)
    if (frames[n].address == frame[1]) return frames[n].slots;
  return -1;
}

long collect(void) { return look_up(__builtin_frame_address(0)) * 2; }

int main(void) {
  long sum = 0;
  for (long n = 0; n < 1000; n++) sum += managed(n);
  printf("%ld\n", sum);
}
