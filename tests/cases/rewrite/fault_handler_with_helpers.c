// why: fault handlers reach the program counter through a callee, or through a pointer into the middle of the context, and are installed by a wrapper
// build: gcc -O2 -o prog $SRC $LDFLAGS
// copied: main
// skipped: peek: signal handler
// skipped: divide: signal handler
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <ucontext.h>
#include <unistd.h>

// The first instruction of `peek` and of `divide` may fault.
long peek(long *), divide(long), failed(void);
#define FUNCTION(name, code)                                                                                   \
  asm(".text\n.globl " #name "\n.type " #name ", @function\n" #name ": .cfi_startproc\n" code "\nret\n"          \
      ".cfi_endproc\n.size " #name ", . - " #name)
FUNCTION(peek, "mov (%rdi), %rax; add $1, %rax");
FUNCTION(divide, "div %rdi; mov $1, %eax");
FUNCTION(failed, "mov $-1, %rax");

__attribute__((noipa)) static int try_to_recover(mcontext_t *machine) {
  if (machine->gregs[REG_RIP] != (greg_t)peek) return 0;
  machine->gregs[REG_RIP] = (greg_t)failed;
  return 1;
}

static void on_bad_address(int number, siginfo_t *info, void *context) {
  if (!try_to_recover(&((ucontext_t *)context)->uc_mcontext)) _exit(1);
}

__attribute__((optimize("O0"))) static void on_bad_divisor(int number, siginfo_t *info, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  if (registers[REG_RIP] != (greg_t)divide) _exit(2);
  registers[REG_RIP] = (greg_t)failed;
}

__attribute__((noipa)) static void install(int number, void (*handler)(int, siginfo_t *, void *)) {
  sigaction(number, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO}, NULL);
}

int main(void) {
  install(SIGSEGV, on_bad_address);
  install(SIGFPE, on_bad_divisor);
  long five = 5;
  printf("%ld %ld %ld\n", peek(&five), peek(NULL), divide(0));
}
