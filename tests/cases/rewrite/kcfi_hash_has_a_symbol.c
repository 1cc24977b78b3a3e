// why: KCFI's hash before an entry is a five-byte instruction with a function symbol of its own, which a forwarding jump must not cover
// build: clang-22 -Os -fsanitize=kcfi -o prog $SRC $LDFLAGS
// copied: grow main
#include <stdio.h>

unsigned grow(unsigned x) { return x % 3 ? x * 5 + 1 : x + 7; }

unsigned (*volatile step)(unsigned) = grow;

int main(void) {
  unsigned x = 1;
  for (int i = 0; i < 10000; i++) x = step(x);
  printf("%u\n", x);
}
