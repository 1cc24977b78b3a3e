// Reads back what it has set for SIGBUS, also after running itself anew, and then unblocks that signal alone.
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static volatile sig_atomic_t handled;

static void handler(int number) { handled++; }

static void show(void) {
  struct sigaction action;
  sigset_t mask;
  sigaction(SIGBUS, NULL, &action);
  sigprocmask(SIG_BLOCK, NULL, &mask);
  printf("default %d, ignored %d, blocked %d\n", action.sa_handler == SIG_DFL, action.sa_handler == SIG_IGN,
         sigismember(&mask, SIGBUS));
  fflush(stdout);
}

int main(int argc, char **argv) {
  sigset_t signals;
  sigfillset(&signals);
  show();
  sigprocmask(SIG_BLOCK, &signals, NULL);
  if (argc == 1) {
    signal(SIGBUS, SIG_IGN);
    show();
    execl("/missing", "missing", NULL);
    show();
    execl(argv[0], argv[0], "again", NULL);
  }
  signal(SIGBUS, handler);
  sigemptyset(&signals);
  sigaddset(&signals, SIGBUS);
  sigprocmask(SIG_UNBLOCK, &signals, NULL);
  raise(SIGBUS);
  printf("handled %d\n", handled);
}
