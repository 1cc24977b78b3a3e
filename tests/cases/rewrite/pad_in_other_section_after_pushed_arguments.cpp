// why: the unwinder pops pushed arguments before it lands, so a trampoline to a pad elsewhere has a smaller frame
// build: clang++-22 -O2 -fbasic-block-sections=all $LDFLAGS $SRC -o prog
// copied: thrower catcher
#include <cstdio>

__attribute__((noinline)) long thrower(long a, long b, long c, long d, long e, long f, long g, long h) {
  if (a % 3 == 0) throw a + b + c + d + e + f + g + h;
  return g * h;
}

__attribute__((noinline)) long catcher(long x) {
  for (long round = 0; round < 1 + (x & 3); round++) try {
      if (x % 7) x += thrower(x, x + 1, x + 2, x + 3, x + 4, x + 5, x + 6, x + 7);
    } catch (long thrown) {
      x ^= thrown;
    }
  return x;
}

int main(int argc, char **) {
  long sum = 0;
  for (long n = argc; n < 100; n++) sum += catcher(n);
  std::printf("%ld\n", sum);
}
