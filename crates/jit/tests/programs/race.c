// why: threads with small stacks race to the same first calls, and to the same hot functions
#include <limits.h>
#include <pthread.h>
#include <stdio.h>

enum { THREADS = 16 };
typedef unsigned long step(unsigned long, double);
static _Thread_local unsigned long calls = 5;
static pthread_barrier_t barrier;

#define STEP(n)                                                                     \
  __attribute__((noinline)) static unsigned long inner##n(unsigned long x) {        \
    return x * (2 * n + 1) + calls++;                                               \
  }                                                                                 \
  static unsigned long step##n(unsigned long x, double y) { return inner##n(x) + y * n; }
#define EACH(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12)
#define NAME(n) step##n,
EACH(STEP)
static step *volatile steps[] = {EACH(NAME)};
enum { STEPS = sizeof steps / sizeof *steps };

static void *run(void *argument) {
  unsigned long id = (unsigned long)argument, value = id;
  for (int i = 0; i < STEPS; i++) {
    pthread_barrier_wait(&barrier);
    value = steps[(i + id % 2 * 5) % STEPS](value % 1000003, id + 0.5);
  }
  for (int i = 0; i < 40000; i++) value = steps[i % 2](value % 1000003, i);
  return (void *)(value + calls);
}

int main(void) {
  pthread_t threads[THREADS];
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 2 * PTHREAD_STACK_MIN);
  pthread_barrier_init(&barrier, NULL, THREADS);
  for (long id = 0; id < THREADS; id++) pthread_create(&threads[id], &small, run, (void *)id);
  for (int id = 0; id < THREADS; id++) {
    void *result;
    pthread_join(threads[id], &result);
    printf("%lu\n", (unsigned long)result);
  }
}
