// why: the kernel aborts a critical section only while the program counter lies within its registered range
// build: gcc -O2 -fno-pie -no-pie -o prog $SRC $LDFLAGS
// run: GLIBC_TUNABLES=glibc.pthread.rseq=0 ./prog
// copied: main
// skipped: aborted: restartable sequence
#define _GNU_SOURCE
#include <linux/rseq.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

static struct rseq area;

// Spins for about a second, unless a signal aborts it.
__attribute__((noipa)) static int aborted(void) {
  __asm__ goto(".pushsection .data; .balign 32; 3: .long 0, 0; .quad 1f, 2f - 1f, 4f; .popsection\n"
               "mov $4000000000, %%ecx; lea 3b(%%rip), %%rax; mov %%rax, %0\n"
               "1: dec %%rcx; jnz 1b\n"
               "2:\n"
               ".pushsection .text.unlikely, \"ax\"; .byte 0x0f, 0xb9, 0x3d; .long 0x53053053\n"
               "4: jmp %l[abort]; .popsection"
               : : "m"(area.rseq_cs) : "rax", "rcx", "memory" : abort);
  return 0;
abort:
  return 1;
}

static void on_tick(int signal) {}

int main(void) {
  if (syscall(SYS_rseq, &area, sizeof area, 0, 0x53053053)) return puts("no restartable sequences") < 0;
  signal(SIGALRM, on_tick);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
  printf("%d\n", aborted() + aborted());
}
