// `./prog HOW FILE` makes SIGBUS fatal to a fault in one of the ways of servers, empties the file and works on.
// It then sends itself the signal, which must fare as the program has asked.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static volatile sig_atomic_t handled;

static void handler(int number) { handled++; }

static void *work(void *file) {
  if (truncate(file, 0)) return NULL;
  for (int n = 0; n < 3; n++) printf("%d ", n);
  fflush(stdout);
  return NULL;
}

int main(int argc, char **argv) {
  sigset_t all;
  sigfillset(&all);
  if (strstr(argv[1], "handle")) signal(SIGBUS, handler);
  if (strstr(argv[1], "block")) pthread_sigmask(SIG_BLOCK, &all, NULL);
  if (strstr(argv[1], "ignore")) signal(SIGBUS, SIG_IGN);
  if (strstr(argv[1], "reset"))
    for (int number = 1; number < 32; number++) sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
  pthread_t worker;
  pthread_create(&worker, NULL, work, argv[2]);
  pthread_join(worker, NULL);
  kill(getpid(), SIGBUS);
  printf("pending %d, handled %d\n", sigtimedwait(&all, NULL, &(struct timespec){0}), handled);
}
