// why: dladdr must name cold fragments, aliases and calls that never return as before, and leave nameless what was so
// build: gcc -O2 -rdynamic -o prog $SRC $LDFLAGS
// train: ./prog
// run: ./prog rare
// copied: exported own
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <setjmp.h>
#include <stdio.h>

// It asks the unwinder, as the caller of a function that reads its return address is left alone.
#define CALLER ({ void *frames[2]; backtrace(frames, 2); frames[1]; })
#define CALLED __attribute__((noipa))
static jmp_buf back;
static volatile int rare, sink;

static void name(const char *what, void *address) {
  Dl_info info;
  printf("%s: %s\n", what, dladdr(address, &info) && info.dli_sname ? info.dli_sname : "none");
}

CALLED void report(const char *what) { name(what, CALLER); }
CALLED __attribute__((cold)) void complain(const char *what) { name(what, CALLER); }
CALLED __attribute__((noreturn)) void leave(const char *what) {
  name(what, CALLER);
  longjmp(back, 1);
}

CALLED int exported(int n) {
  if (n == 7) report("hot");
  if (rare && n == 8) report("never trained");
  if (rare && n == 9) complain("the compiler's cold part"), sink++;
  if (rare && n == 10) leave("no return");
  return n * 3;
}
int alias(int) __attribute__((alias("exported")));

CALLED static int own(int n) {
  if (n == 7) report("static");
  return n % 3 ? n * 5 : n / 3;
}

CALLED void last_call(void) { leave("at a function's end"); }

int main(int argc, char **argv) {
  rare = argc > 1;
  for (volatile int n = 0; n < 200; n++)
    if (!setjmp(back)) sink += exported(n) + own(n);
  if (!setjmp(back)) last_call();
  printf("%d %d\n", dlsym(RTLD_DEFAULT, "exported") == (void *)exported, dlsym(RTLD_DEFAULT, "own") == NULL);
}
