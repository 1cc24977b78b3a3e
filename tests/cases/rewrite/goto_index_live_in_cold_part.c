// why: only the compiler's own .cold part reads the index of a computed goto, so the register looks free for scratch in the main part
// build: gcc -O2 -o prog $SRC $LDFLAGS
// copied: step reject main
#include <stdio.h>
#include <stdlib.h>

volatile long sink;

__attribute__((noinline, cold, noreturn)) void reject(unsigned long op) {
  printf("bad opcode %lu\n", op);
  exit(0);
}

__attribute__((noinline)) long step(const unsigned char *pc, long value) {
  static const void *const labels[] = {&&end, &&add, &&twice, &&bad, &&bad};
  unsigned long op = *pc;
  goto *labels[op];
add:
  return value + 1;
twice:
  return value * 2;
end:
  return value;
bad:
  reject(op);
}

int main(void) {
  static const unsigned char code[] = {2, 1, 2, 0, 4};
  for (long i = 0; i < 1000; i++) sink += step(code + i % 4, i);
  step(code + 4, 0);
}
