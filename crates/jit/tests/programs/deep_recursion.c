// why: quick code must not overflow a stack that is enough for optimized code
// except: -O0
// run: ulimit -s 2048 && ./prog
#include <stdio.h>

#define CALLED __attribute__((noinline))
static volatile unsigned noise = 3;
#define MIX(x) if (noise > 100) x = x * noise + 1; else x += noise;
#define MIX8(x) MIX(x) MIX(x) MIX(x) MIX(x) MIX(x) MIX(x) MIX(x) MIX(x)

CALLED static unsigned descend(unsigned depth) {
  if (depth == 0) return 1;
  unsigned value = descend(depth - 1);
  MIX8(value) MIX8(value)
  return value;
}

CALLED static int is_odd(long n);
CALLED static int is_even(long n) { return n == 0 ? 1 : noise > 100 ? -1 : is_odd(n - 1); }
CALLED static int is_odd(long n) { return n == 0 ? 0 : noise > 100 ? -1 : is_even(n - 1); }

int main(void) { printf("%u %d\n", descend(50000), is_even(5000001)); }
