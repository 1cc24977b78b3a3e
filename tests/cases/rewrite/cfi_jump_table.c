// why: Clang's CFI checks a pointer by its distance from the start of a table of jumps, so the table's entries cannot move one by one
// build: clang-22 -O2 -flto -fvisibility=hidden -fsanitize=cfi-icall -fno-sanitize-ignorelist -fuse-ld=lld -o prog $SRC $LDFLAGS
// copied: twice.cfi thrice.cfi main
#include <stdio.h>

static int twice(int n) { return n % 3 ? n * 2 : n / 3; }
static int thrice(int n) { return n % 5 ? n * 3 : n / 3; }

int (*volatile steps[])(int) = {twice, thrice};

int main(void) {
  int sum = 0;
  for (int i = 0; i < 10000; i++) sum += steps[i % 2](i);
  printf("%d\n", sum);
}
