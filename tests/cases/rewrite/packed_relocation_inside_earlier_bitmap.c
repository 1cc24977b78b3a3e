// why: an address entry of RELR may lie inside the span of the bitmap before it, and a search that takes the entries for sorted misses the pointer there
// build: gcc -O2 -rdynamic -Wl,-z,pack-relative-relocs -o prog $SRC $LDFLAGS
// copied: work main
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

__attribute__((noinline)) int work(int x) { return x * 3 + 1; }

static const char *const names[] = {"a", "b", "c", "d"};
const char *const *volatile all_names = names;

// The tag puts the last two pointers out of step with the first two.
struct __attribute__((packed, aligned(8))) {
  const char *name, *group;
  short tag;
  const char *help;
  int (*handler)(int);
} command = {"a", "b", 1, "c", work};

int main(void) {
  int sum = 0;
  for (int i = 0; i < 1000; i++) {
    __asm__ volatile("" ::: "memory");
    sum += command.handler(i);
  }
  printf("%d, same: %d\n", sum, (void *)command.handler == dlsym(RTLD_DEFAULT, "work"));
}
