// why: inline assembly lists the loads that may fault in a section of distances, which a handler searches
// build: gcc -O2 -o prog $SRC $LDFLAGS
// train: ./prog 1
// run: ./prog 3
// copied: main
// skipped: peek: signal handler
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

struct entry { int load, resume; };
extern const struct entry __start_risky[], __stop_risky[];

__attribute__((noipa)) static long peek(const long *address, long bias) {
  long value = -1;
  __asm__ volatile("1: mov (%1), %0\n2:\n.pushsection risky, \"a\"; .balign 4; .long 1b - ., 2b - .; .popsection"
                   : "+r"(value) : "r"(address));
  return bias & 1 ? value * 3 : value + bias;
}

static void on_fault(int signal, siginfo_t *info, void *context) {
  greg_t *pc = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
  for (const struct entry *entry = __start_risky; entry < __stop_risky; entry++) {
    if (*pc != (greg_t)&entry->load + entry->load) continue;
    *pc = (greg_t)&entry->resume + entry->resume;
    return;
  }
  _Exit(9);
}

int main(int argc, char **argv) {
  sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
  long value = 5, sum = 0;
  for (int i = 0; i < 300; i++) sum += peek(i % atoi(argv[argc - 1]) ? NULL : &value, i);
  printf("%ld\n", sum);
}
