// why: large-model code takes a function's address as a 64-bit distance from the GOT, which stays behind when only the exported symbol moves
// build: gcc -O2 -mcmodel=large -fPIE -pie -rdynamic -o prog $SRC $LDFLAGS
// copied: work main
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

__attribute__((noinline)) int work(int x) { return x * 3 + 1; }

int main(void) {
  int (*volatile pointer)(int) = work;
  int sum = 0;
  for (int i = 0; i < 1000; i++) sum += pointer(i);
  printf("%d, same: %d\n", sum, (void *)pointer == dlsym(RTLD_DEFAULT, "work"));
}
