// why: under preserve_none even r11 carries an argument, which a handler hands on without mentioning them
// build: clang-22 -O2 -fPIE -pie -o prog $SRC $LDFLAGS
// copied: step finish main
#include <stdio.h>

#define PARAMETERS const char *pc, long a, long b, long c, long d, long e, long f, long g, long h, long i, long j
#define HANDLER(name) __attribute__((preserve_none)) long name(PARAMETERS)
#define NEXT __attribute__((musttail)) return current(pc + 1, a, b, c, d, e, f, g, h, i, j)

static HANDLER((*volatile current));
static HANDLER(finish) { return a + b + c + d + e + f + g + h + i * 3 + j * 5; }

static HANDLER(step) {
  if (!*pc) current = finish;
  a += *pc;
  NEXT;
}

int main(void) {
  long sum = 0;
  for (long n = 0; n < 1000; n++) current = step, sum += current("some long program", n, 1, 2, 3, 4, 5, 6, 7, 8, n * 9);
  printf("%ld\n", sum);
}
