// why: a signal handler makes first calls in threads that were inside malloc, and a compiler that needs the arena they have locked waits for ever
// run: MALLOC_ARENA_MAX=1 timeout -s KILL 20 ./prog
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { THREADS = 4, ROUNDS = 12 };

static _Atomic int round_number, handled, weight, started, stop;

// Each round has a function of its own that looks too unlikely to be compiled ahead.
#define EACH_ROUND(F) F(1) F(2) F(3) F(4) F(5) F(6) F(7) F(8) F(9) F(10) F(11) F(12)
#define DEFINE(n) __attribute__((noinline, cold)) static void on_round_##n(void) { weight += n; }
#define CALL(n) if (__builtin_expect(round_number == n, 0)) on_round_##n();

EACH_ROUND(DEFINE)

static void on_signal(int number) {
  EACH_ROUND(CALL)
  handled++;
}

static void *allocate(void *unused) {
  started++;
  while (!stop) {
    void *volatile block = malloc(5000);
    free(block);
  }
  return unused;
}

int main(void) {
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, allocate, NULL);
  while (started < THREADS) usleep(1000);
  signal(SIGUSR1, on_signal);
  for (round_number = 1; round_number <= ROUNDS; round_number++) {
    for (int i = 0; i < THREADS; i++) pthread_kill(threads[i], SIGUSR1);
    while (handled < round_number * THREADS) usleep(1000);
  }
  stop = 1;
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  printf("handled %d, weight %d\n", handled, weight);
}
