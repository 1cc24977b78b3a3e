// As a compiler with a profile leaves it: the branches fall through, and small functions are called
// through pointers. Only `churn` has something to gain, by inlining `mix`.
#include <stdio.h>
#include <stdlib.h>

#define KEPT __attribute__((noipa)) unsigned

KEPT mix(unsigned x) { return x * 3 + (x >> 5); }

KEPT churn(unsigned x) {
  for (int n = 0; n < 400; n++) x = mix(x) + n;
  return x;
}

KEPT calls(unsigned x) { return __builtin_expect(x % 256 == 0, 0) ? churn(x) + 1 : x + 7; }
// Far enough for a long jump.
__attribute__((aligned(512))) KEPT jumps(unsigned x) { return __builtin_expect(x % 256 == 0, 0) ? churn(x) : x + 9; }

unsigned (*volatile steps[])(unsigned) = {calls, jumps};

#define TIMES_8(text) text text text text text text text text

int main(int count, char **words) {
  unsigned sum = 0;
  TIMES_8(TIMES_8(TIMES_8(if (__builtin_expect(!steps[0], 0)) sum += mix(sum);)))
  for (int round = 0, rounds = atoi(words[1]); round < rounds; round++) sum += steps[round / 1000 & 1](round);
  printf("%u\n", sum);
}
