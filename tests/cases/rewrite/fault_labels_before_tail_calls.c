// why: functions hand a fault handler their labels in variables, and end in indirect jumps that are no computed gotos
// build: gcc -O2 -fno-plt -o prog $SRC $LDFLAGS
// copied: main
// skipped: then_library: used as a value
// skipped: then_pointer: used as a value
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <ucontext.h>
#include <unistd.h>

static void *volatile may_fault, *volatile recover;

static void handler(int number, siginfo_t *info, void *context) {
  greg_t *pc = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
  if (*pc != (greg_t)may_fault) _exit(1);
  *pc = (greg_t)recover;
}

static inline __attribute__((always_inline)) long careful_load(long *place) {
  long value = -1, label;
  asm volatile("lea 1f(%%rip), %1; mov %1, %2; lea 2f(%%rip), %1; mov %1, %3\n1: mov (%4), %0\n2:"
               : "+r"(value), "=&r"(label), "=m"(may_fault), "=m"(recover)
               : "r"(place));
  return value;
}

static int show(long value) { return printf("%ld\n", value); }
int (*volatile report)(long) = show;

__attribute__((noipa)) int then_library(long *place) { return printf("%ld\n", careful_load(place)); }
__attribute__((noipa)) int then_pointer(long *place) { return report(careful_load(place)); }

int main(void) {
  sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO}, NULL);
  long five = 5;
  then_library(&five), then_library(NULL), then_pointer(&five), then_pointer(NULL);
}
