// why: a system call reads the flags, so what is added behind a call of sigaction must keep them
// build: gcc -O2 $LDFLAGS $SRC -o prog
// copied: main own_pid
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

long own_pid(void);
__asm__(".text\n.type own_pid, @function\nown_pid: .cfi_startproc\n"
        "  mov $39, %eax\n  syscall\n  ret\n.cfi_endproc\n.size own_pid, . - own_pid\n");

int main(void) {
  static const struct sigaction ignore = {.sa_handler = SIG_IGN};
  sigaction(SIGUSR1, &ignore, NULL);
  long pid = own_pid();
  printf("%d\n", pid == getpid());
}
