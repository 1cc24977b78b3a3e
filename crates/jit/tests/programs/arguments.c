// why: a first call must keep every argument register, errno and the rounding mode
#include <errno.h>
#include <fenv.h>
#include <immintrin.h>
#include <stdarg.h>
#include <stdio.h>

#define CALLED __attribute__((noinline))
#define AVX __attribute__((noinline, target("avx2")))
#define AVX512 __attribute__((noinline, target("avx512f")))

CALLED double sum(int count, ...) {
  va_list list;
  va_start(list, count);
  double total = 0;
  while (count--) total = total * 2 + va_arg(list, double) + va_arg(list, long);
  va_end(list);
  return total;
}

struct big { long a[5]; };
CALLED struct big mixed(char a, short b, int c, long d, __int128 e, long double f, struct big g, float h) {
  g.a[0] += a + b + c + d + (long)(e >> 64) + f + h;
  return g;
}

AVX __m256d weigh(__m256d a, __m256d b, __m256d c, __m256d d, __m256d e, __m256d f, __m256d g, __m256d h) {
  return a + b * 2 + c * 3 + d * 4 + e * 5 + f * 6 + g * 7 + h * 8;
}
AVX double wide(double x) {
  __m256d v = {x, x + 1, x + 2, x + 3}, r = weigh(v, v + 1, v + 2, v + 3, v + 4, v + 5, v + 6, v + 7);
  return r[0] + r[1] * 10 + r[2] * 100 + r[3] * 1000;
}
AVX512 __m512d twice(__m512d a, __m512d b) { return a * 2 + b; }
AVX512 double widest(double x) {
  __m512d v = {x, 1, 2, 3, 4, 5, 6, x * 7}, r = twice(v, v + 1);
  return r[0] + r[4] * 10 + r[7] * 100;
}

CALLED __attribute__((preserve_most)) void keeps_registers(volatile long *cell) { ++*cell; }
CALLED __attribute__((ms_abi)) double windows(int a, double b, int c, double d) { return a + b * c + d; }
CALLED int last_error(void) { return errno; }
CALLED int rounding(void) { return fegetround() == FE_UPWARD; }

int main(int argc, char **argv) {
  printf("%g\n", sum(9, 1.5, 1L, 2.5, 2L, 3.5, 3L, 4.5, 4L, 5.5, 5L, 6.5, 6L, 7.5, 7L, 8.5, 8L, 9.5, 9L));
  struct big given = {{argc, 2, 3, 4, 5}};
  given = mixed(-argc, -2, 3, 4, (__int128)5 << 64, 6.5, given, 7.5);
  printf("%ld %ld\n", given.a[0], given.a[4]);
  if (__builtin_cpu_supports("avx2")) printf("%g\n", wide(argc));
  if (__builtin_cpu_supports("avx512f")) printf("%g\n", widest(argc));
  volatile long cell = 0;
  long a = argc, b = 2, c = 3;
  for (int i = 0; i < 100000; i++) keeps_registers(&cell), a += b ^ i, b += c, c ^= a;
  printf("%ld %ld %g\n", cell, a, windows(argc, 2.5, 3, 4.5));
  errno = 1234;
  printf("%d\n", last_error());
  fesetround(FE_UPWARD);
  printf("%d\n", rounding());
}
