// why: without fast math a compiler may still fuse within one expression, and both tiers must then agree with a native build
// build: clang-22 -O2 -march=native $PASSES -o prog $SRC
#include <stdio.h>

__attribute__((noinline)) double fused(double x, double scale, double shift) { return x * scale + shift; }

__attribute__((noinline)) double apart(double x, double scale, double shift) {
  double product = x * scale;
  return product + shift;
}

int main(void) {
  volatile double x = 0.1, first = fused(x, 10, -1), second = apart(x, 10, -1);
  int changed = 0;
  for (int i = 0; i < 200000; i++) changed |= fused(x, 10, -1) != first || apart(x, 10, -1) != second;
  printf("%a %a, changed: %d\n", first, second, changed);
}
