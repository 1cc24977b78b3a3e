// why: a handler prints the opcode that a computed goto used as its index, so that register is not free for scratch at the jump
// build: clang++-22 -O2 -o prog $SRC $LDFLAGS
// copied: run add_one add_two main
#include <cstdio>

volatile long sink;

__attribute__((noinline)) long add_one(long value) {
  if (value == 5000) throw 1;
  sink = value;
  return value + 1;
}

__attribute__((noinline)) long add_two(long value) {
  if (value == -1) throw 2;
  sink = value;
  return value + 2;
}

__attribute__((noinline)) long run(const unsigned char *pc, long value) {
  static const void *const labels[] = {&&end, &&one, &&two};
  unsigned long op;
  try {
    goto *labels[op = *pc++];
  one:
    value = add_one(value);
    goto *labels[op = *pc++];
  two:
    value = add_two(value);
    goto *labels[op = *pc++];
  end:
    return value;
  } catch (int) {
    printf("failed in opcode %lu\n", op);
    return -1;
  }
}

int main() {
  static const unsigned char code[] = {2, 1, 2, 1, 0};
  for (long i = 0; i < 1000; i++) run(code, i);
  run(code, 4998);
}
