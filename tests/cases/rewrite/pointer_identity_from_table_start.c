// why: a table names functions by their distance from its start, and read as distances from each entry they seem to name other addresses
// build: gcc -O2 -o prog $SRC $LDFLAGS
// copied: triple quintuple main
#include <stdio.h>

typedef int (*function)(int);

__attribute__((noinline)) int triple(int x) {
  volatile int copy = x;
  return copy * 3 + 1;
}

__attribute__((noinline)) int quintuple(int x) {
  volatile int copy = x;
  return copy * 5 + 1;
}

extern const int table[] __attribute__((visibility("hidden")));
__asm__(
    ".pushsection .rodata; .balign 4\n"
    "table: .long triple - table, quintuple - table\n"
    ".popsection");

int main(void) {
  for (volatile int i = 0; i < 2; i++) {
    function found = (function)((const char *)table + table[i]);
    printf("%d, same: %d\n", found(1), found == (i ? quintuple : triple));
  }
}
