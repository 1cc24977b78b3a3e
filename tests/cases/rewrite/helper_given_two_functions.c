// why: a helper that gets two function pointers and reads at one does not read all the code between them
// build: gcc -O2 -fno-toplevel-reorder -o prog $SRC $LDFLAGS
// copied: between last
// skipped: first: read as data
#include <stdio.h>

__attribute__((noipa)) int first(int n) { return n * 3 + 1; }
__attribute__((noipa)) int between(int n) { return n % 7 ? n / 2 : n * 5; }
__attribute__((noipa)) int last(int n) { return n % 5 ? n + 9 : n / 3; }

__attribute__((noipa)) int unless_hooked(int (*watched)(int), int (*other)(int), int n) {
  return *(volatile unsigned char *)watched == 0xe9 ? -1 : other(n) + 1;
}

int main(void) {
  int sum = 0;
  for (int i = 0; i < 100; i++) sum += between(unless_hooked(first, last, i));
  printf("%d\n", sum);
}
