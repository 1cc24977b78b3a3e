// Handles SIGBUS itself, as databases do. `./prog FILE` empties the file while three threads work, and then
// gets one SIGBUS from `raise` and one from a mapping of its own. The handler must see exactly those two.
//
// -DPLAIN installs it without SA_SIGINFO. -DLIBRARY and -DUSES_LIBRARY build it in two parts.
#define _GNU_SOURCE
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int run(const char *file);

#ifndef USES_LIBRARY
static sigjmp_buf back;
static _Atomic int seen, started, is_over;

void handler(int number) {
  seen++;
  siglongjmp(back, 1);
}

static void *work(void *unused) {
  started++;
  while (!is_over) sched_yield();
  return unused;
}

int run(const char *file) {
#ifdef PLAIN
  signal(SIGBUS, handler);
#else
  static char room[1 << 16];
  static struct sigaction action = {.sa_handler = handler, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  sigaltstack(&(stack_t){.ss_sp = room, .ss_size = sizeof room}, NULL);
  sigfillset(&action.sa_mask);
  sigaction(SIGBUS, &action, NULL);
#endif
  pthread_t threads[2];
  for (int n = 0; n < 2; n++) pthread_create(&threads[n], NULL, work, NULL);
  // A thread starts with all signals blocked.
  while (started < 2) sched_yield();
  if (truncate(file, 0)) return 1;
  is_over = 1;
  for (int n = 0; n < 2; n++) pthread_join(threads[n], NULL);
  if (!sigsetjmp(back, 1)) raise(SIGBUS);
  volatile char *past_the_end = mmap(NULL, 1, PROT_READ, MAP_SHARED, memfd_create("empty", 0), 0);
  if (!sigsetjmp(back, 1)) return *past_the_end;
  return printf("%d\n", seen) < 0;
}
#endif

#ifndef LIBRARY
int main(int argc, char **argv) { return run(argv[1]); }
#endif
