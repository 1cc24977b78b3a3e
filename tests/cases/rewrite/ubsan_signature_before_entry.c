// why: -fsanitize=function looks for a signature in the bytes before a function, so a pointer that is led to a bare copy silently loses the check
// build: clang-22 -O2 -fsanitize=function -fsanitize-trap=function -o prog $SRC $LDFLAGS
// copied: grow main
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>

static unsigned grow(unsigned x) { return x % 3 ? x * 5 + 1 : x + 7; }

unsigned (*volatile step)(unsigned) = grow;
static sigjmp_buf back;

static void on_trap(int number) { siglongjmp(back, 1); }

int main(void) {
  unsigned x = 1;
  for (int i = 0; i < 1000; i++) x = step(x);
  printf("%u\n", x);
  signal(SIGILL, on_trap);
  if (sigsetjmp(back, 1)) {
    puts("wrong type: caught");
    return 0;
  }
  ((long (*)(long))step)(1);
  puts("wrong type: missed");
}
