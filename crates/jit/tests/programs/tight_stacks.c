// why: quick code must not overflow a thread's small stack, nor any stack by buffers that optimized code overlaps
// except: -O0
// run: ulimit -s 2048 && ./prog
#include <pthread.h>
#include <stdio.h>

#define CALLED __attribute__((noinline))
#define CASE(n) case n: { char buffer[4096]; buffer[0] = n; use(buffer); own = buffer[0]; break; }
static volatile int noise;

CALLED static void use(char *buffer) { __asm__ volatile("" : : "r"(buffer) : "memory"); }

CALLED static int with_buffers(int depth) {
  int own = 0;
  if (!depth) return 0;
  switch (depth % 10) { CASE(0) CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8) CASE(9) }
  int rest = with_buffers(depth - 1);
  use(NULL);
  return rest * 3 % 1000 + own;
}

CALLED static unsigned long descend(long depth, long one, long other) {
  if (!depth) return noise;
  long first = noise, second = noise;
  unsigned long rest = descend(depth - 1, one + first, other ^ second);
  noise = rest & 1;
  return (rest * 3 + one) ^ other;
}

static void *work(void *depth) {
  printf("%lu\n", descend((long)depth, 1, 2));
  return NULL;
}

int main(void) {
  printf("%d\n", with_buffers(250));
  pthread_attr_t settings;
  pthread_attr_init(&settings);
  pthread_attr_setstacksize(&settings, 128 << 10);
  pthread_t thread;
  pthread_create(&thread, &settings, work, (void *)2500);
  pthread_join(thread, NULL);
}
