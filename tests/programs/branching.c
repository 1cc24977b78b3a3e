// Has branches of every kind, each with a clear bias, and is short enough to trace.
#include <stdio.h>

__attribute__((noipa)) unsigned twice(unsigned x) { return 2 * x + 1; }
__attribute__((noipa)) unsigned third(unsigned x) { return x / 3; }
__attribute__((noipa)) unsigned rarely(unsigned x) { return x ^ 0x5555; }
__attribute__((noipa)) unsigned never(unsigned x) { return ~x; }

unsigned (*volatile steps[])(unsigned) = {twice, twice, third, twice};

__attribute__((noipa)) unsigned choose(unsigned n, unsigned x) {
  switch (n % 7) {
    case 0: return x + 3;
    case 1: return twice(x) * 5;
    case 2: return x >> 2;
    case 3: return third(x) - 9;
    case 4: return x * x;
    case 5: return x ^ n;
    default: return 11;
  }
}

__attribute__((noipa)) unsigned work(unsigned n, unsigned x) {
  if (n % 11 == 0) x = rarely(x);
  if (n == 1u << 30) x = never(x);
  for (unsigned k = 0; k < n % 5; k++) x += steps[k](x);
  return choose(n, x) + 1;
}

int main(void) {
  unsigned sum = 0;
  for (unsigned n = 0; n < 3000; n++) sum += work(n, sum);
  printf("%u\n", sum);
}
