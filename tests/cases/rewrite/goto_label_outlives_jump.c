// why: the label that a table gives is jumped to and also kept as a value, so the table's copy must not supply it
// build: gcc -O2 -fno-pie -no-pie -o prog $SRC $LDFLAGS
// train: ./prog 0101
// run: ./prog 01210
// copied: interpret same main
#include <stdio.h>

__attribute__((noipa)) static unsigned same(void *a, void *b) { return a == b; }

__attribute__((noipa)) static unsigned interpret(const char *code, unsigned x) {
  static void *const labels[] = {&&add, &&scale, &&flip, &&stop};
  void *label;
#define NEXT goto *(label = labels[*code ? *code++ - '0' : 3])
  NEXT;
add:
  x += 7 + same(label, &&add);
  NEXT;
scale:
  x *= 3 + same(label, &&scale);
  NEXT;
flip:
  x = ~x + same(label, &&add);
  NEXT;
stop:
  return x;
}

int main(int argc, char **argv) {
  unsigned sum = 0;
  for (unsigned i = 0; i < 1000; i++) sum += interpret(argv[argc - 1], i);
  printf("%u\n", sum);
}
