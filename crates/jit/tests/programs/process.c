// why: first calls happen after fork, in a signal handler that interrupts malloc, and after main's thread has ended
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define CALLED __attribute__((noinline))
static volatile sig_atomic_t ticks;

#define TICK(n) static void tick##n(void) { ticks = n; }
TICK(1) TICK(2) TICK(3) TICK(4) TICK(5) TICK(6) TICK(7) TICK(8)
static void (*volatile handlers[])(void) = {tick1, tick2, tick3, tick4, tick5, tick6, tick7, tick8};

static void on_alarm(int signal) {
  if (ticks < 8) handlers[ticks]();
}

CALLED int in_child(int n) { return n + 40; }

__attribute__((destructor)) static void farewell(void) { puts("farewell"); }

static void *outlive(void *main_thread) {
  pthread_join((pthread_t)main_thread, NULL);
  printf("alone %d\n", in_child(0));
  return NULL;
}

int main(void) {
  for (int i = 0; i < 3; i++) {
    int status;
    if (fork() == 0) exit(in_child(i));
    wait(&status);
    printf("child %d\n", WEXITSTATUS(status));
    fflush(stdout);
  }

  struct sigaction before;
  sigaction(SIGPIPE, NULL, &before);
  printf("SIGPIPE is default: %d\n", before.sa_handler == SIG_DFL);

  signal(SIGALRM, on_alarm);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
  while (ticks < 8) {
    void *volatile block = malloc(5000);
    free(block);
  }
  setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);

  pthread_t other;
  pthread_create(&other, NULL, outlive, (void *)pthread_self());
  pthread_exit(NULL);
}
