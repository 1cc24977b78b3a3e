// why: a program expects one result for one input, but fast math lets a later tier fuse, reorder or approximate
// build: clang-22 -O2 -march=native -ffast-math $PASSES -o prog $SRC
#include <stdio.h>

#define CALLED __attribute__((noinline))
CALLED double fused(double x, double scale, double shift) { return x * scale + shift; }
CALLED double reordered(double a, double b, double c) { return a + b + c + a * a + b * c; }
CALLED double divided(double a, double b, double c) { return (float)a / __builtin_sqrtf(b) + (float)c / (float)b; }
CALLED double in_loop(double x, double scale, double shift) {
  volatile double last;
  for (volatile int round = 0; round < 50; round++) last = x * scale + shift;
  return last;
}

int main(void) {
  double (*volatile functions[])(double, double, double) = {fused, reordered, divided, in_loop};
  for (int which = 0; which < 4; which++) {
    volatile double first = functions[which](0.1, 10, -1);
    int changed = 0;
    for (int i = 0; i < 200000; i++) changed |= functions[which](0.1, 10, -1) != first;
    printf("the result changed: %d\n", changed);
  }
}
