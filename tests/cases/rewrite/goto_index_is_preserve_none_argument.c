// why: the index of a computed goto goes on to a preserve_none function in r12, which looks dead to whoever knows only the usual argument registers
// build: clang-22 -O2 -o prog $SRC $LDFLAGS
// copied: step add_opcode main
#include <stdio.h>

__attribute__((noinline, preserve_none)) long add_opcode(unsigned long op, long value) {
  return value + op;
}

__attribute__((noinline)) long step(const unsigned char *pc, long value) {
  static const void *const labels[] = {&&end, &&add, &&add, &&triple};
  unsigned long op = *pc;
  goto *labels[op];
add:
  return add_opcode(op, value) + 1;
triple:
  return value * 3;
end:
  return value;
}

int main(void) {
  static const unsigned char code[] = {2, 1, 3, 0};
  long sum = 0;
  for (long i = 0; i < 1000; i++) sum += step(code + i % 4, i);
  printf("%ld\n", sum);
}
