// why: a supervisor that executes itself again finds no child of the JIT's to wait for, and no SIGCHLD from one
// run: env --block-signal=CHLD ./prog
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
  sigset_t pending;
  sigpending(&pending);
  printf("pending %d, children %d\n", sigismember(&pending, SIGCHLD), waitpid(-1, NULL, WNOHANG));
  fflush(stdout);
  if (argc == 1) execl("/proc/self/exe", argv[0], "plain", (char *)NULL);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  if (argc == 2) execl("/proc/self/exe", argv[0], "as", "reaper", (char *)NULL);
}
