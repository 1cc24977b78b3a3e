// why: a fault handler compares the program counter with a label, and resumes at another
// build: gcc -O2 -fno-pie -no-pie -o prog $SRC $LDFLAGS
// train: ./prog 1
// run: ./prog 3
// copied: main
// skipped: peek: signal handler
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

extern char may_fault[], recover[];
long peek(const long *address);
__asm__(
    ".text; .globl peek, may_fault, recover; .type peek, @function\n"
    "peek: .cfi_startproc\n"
    "  mov $1000, %edx\n"
    "may_fault: add (%rdi), %rdx\n"
    "  mov %rdx, %rax; ret\n"
    "recover: mov $-1, %rax; ret\n"
    ".cfi_endproc; .size peek, .-peek");

static void on_fault(int signal, siginfo_t *info, void *context) {
  greg_t *pc = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
  if (*pc != (greg_t)may_fault) _Exit(9);
  *pc = (greg_t)recover;
}

int main(int argc, char **argv) {
  sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
  long value = 5, sum = 0;
  for (int i = 0; i < 300; i++) sum += peek(i % atoi(argv[argc - 1]) ? NULL : &value);
  printf("%ld\n", sum);
}
