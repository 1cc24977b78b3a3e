// why: preserve_none passes its eleventh argument in r11, which a promoted call through a pointer would take for scratch
// build: clang-22 -O2 -o prog $SRC $LDFLAGS
// copied: last pass_on main
#include <stdio.h>

#define STATE long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k

__attribute__((preserve_none, noinline)) long last(STATE) { return k + a; }

__attribute__((preserve_none)) long (*volatile next)(STATE) = last;

__attribute__((preserve_none, noinline)) long pass_on(STATE) {
  return next(a, b, c, d, e, f, g, h, i, j, k) + 1;
}

int main(void) {
  long sum = 0;
  for (long x = 0; x < 1000; x++) sum += pass_on(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, x);
  printf("%ld\n", sum);
}
