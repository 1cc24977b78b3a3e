// why: the unwinder knows a signal restorer that has no frame data by its bytes, so a forwarding jump or a new description ends the backtrace there
// build: gcc -O2 -o prog $SRC $LDFLAGS
// copied: on_signal main
// skipped: leave_handler: restorer
#define _GNU_SOURCE
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { HAS_RESTORER = 0x04000000 };

struct kernel_action {
  void (*handler)(int);
  unsigned long flags;
  void (*restorer)(void);
  unsigned long mask;
};

void leave_handler(void);
__asm__(
    ".text; .type leave_handler, @function\n"
    "  nop\n"
    "leave_handler: mov $15, %rax; syscall\n"
    ".size leave_handler, .-leave_handler");

static void *outermost_frame(void) {
  void *frames[32];
  return frames[backtrace(frames, 32) - 1];
}

static void *volatile seen_from_handler;

static void on_signal(int number) { seen_from_handler = outermost_frame(); }

int main(void) {
  struct kernel_action action = {on_signal, HAS_RESTORER, leave_handler, 0};
  void *seen_from_main = outermost_frame();
  syscall(SYS_rt_sigaction, SIGUSR1, &action, NULL, sizeof action.mask);
  raise(SIGUSR1);
  printf("unwinds through the signal: %d\n", seen_from_handler == seen_from_main);
}
