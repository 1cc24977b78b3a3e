// why: the copy falls from an indirect call into the cold part, which has no name, so the return address loses its own
// build: gcc -O2 -rdynamic -o prog $SRC $LDFLAGS
// copied: give_up main
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

void (*volatile on_error)(void);

static void name_caller(void) {
  Dl_info info;
  int named = dladdr(__builtin_return_address(0), &info) && info.dli_sname;
  printf("called by %s\n", named ? info.dli_sname : "nobody");
  exit(0);
}

__attribute__((noipa)) void give_up(void) {
  void (*handler)(void) = on_error;
  if (handler) handler();
  abort();
}

int main(void) {
  on_error = name_caller;
  give_up();
}
