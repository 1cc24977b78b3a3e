// why: a branch skips a lock prefix, so one instruction has two starts, as in glibc's malloc
// build: gcc -O2 -o prog $SRC $LDFLAGS
// train: ./prog 1
// run: ./prog 3
// copied: add main
#include <stdio.h>
#include <stdlib.h>

unsigned total;

__attribute__((noipa)) static unsigned add(unsigned threaded, unsigned amount) {
  __asm__ volatile("test %2, %2; je 1f; lock; 1: xadd %0, %1" : "+r"(amount), "+m"(total) : "r"(threaded));
  return amount % 5 ? amount : threaded;
}

int main(int argc, char **argv) {
  unsigned sum = 0;
  for (unsigned i = 0; i < 3000; i++) sum += add(i % atoi(argv[argc - 1]), i);
  printf("%u %u\n", sum, total);
}
