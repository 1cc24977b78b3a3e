// why: a signal handler knows a load that may fault by a label that it reaches through the GOT, and does not know the same load in a copy
// build: gcc -O2 -fPIC -shared -DLIBRARY -o libcase.so $SRC $LDFLAGS
// build: gcc -O2 -o prog $SRC -L. -lcase -Wl,-rpath,'$ORIGIN'
// target: libcase.so
// train: ./prog
// run: ./prog null
// copied: install_handler
// skipped: careful_load: signal handler
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

int careful_load(int *address);
void install_handler(void);

#ifdef LIBRARY
extern char load_may_fault[], load_done[];

__attribute__((noinline)) int careful_load(int *address) {
  int value = -1;
  __asm__ volatile(
      ".globl load_may_fault, load_done\n"
      "load_may_fault: movl (%1), %0\n"
      "load_done:"
      : "+r"(value)
      : "r"(address));
  return value;
}

static void on_fault(int number, siginfo_t *info, void *context) {
  greg_t *pc = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
  if (*pc != (greg_t)load_may_fault) abort();
  *pc = (greg_t)load_done;
}

void install_handler(void) {
  struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
  sigaction(SIGSEGV, &action, NULL);
}
#else
int main(int argc, char **argv) {
  static int one = 1;
  int sum = 0;
  install_handler();
  for (int i = 0; i < 1000; i++) sum += careful_load(&one);
  if (argc > 1) sum += careful_load(NULL);
  printf("%d\n", sum);
}
#endif
