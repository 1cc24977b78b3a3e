// Two releases of one program. NEXT adds a function, edits one, renames one, and moves all.
#include <stdio.h>
#include <stdlib.h>

#define KEPT __attribute__((noipa))

#ifdef NEXT
#define mix blend
KEPT static unsigned added(unsigned x) { return x * 7 + (x >> 3); }
#endif

KEPT static unsigned mix(unsigned x) {
  while (x > 1000) x = x & 1 ? x / 3 : x / 2 + 7;
  return x * 977;
}

KEPT void complain(const char *text, unsigned x) { printf("%s %u\n", text, x); }

KEPT unsigned edited(unsigned x, unsigned round) {
  if (round == 5000) complain("late", x);
#ifdef NEXT
  x = added(x);
#endif
  if (round % 4 == 0) x += mix(x ^ 0x5a5a);
  if (round > 7000) complain("later", mix(x));
  return x ^ mix(round);
}

int main(int argc, char **argv) {
  unsigned sum = 0;
  for (unsigned round = 0, rounds = atoi(argv[1]); round < rounds; round++) sum += edited(sum, round);
  printf("%u\n", sum);
}
