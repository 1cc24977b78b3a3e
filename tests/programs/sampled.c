// Works in main, in a thread and in a child, each in a function of its own. With "serve" it goes on until it is killed.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define SPIN(name)                                                                    \
  __attribute__((noipa)) void *name(void *rounds) {                                   \
    unsigned long x = 1;                                                              \
    for (unsigned long n = 0; n < (unsigned long)rounds; n++) x = x * x / 7 + n;      \
    return (void *)x;                                                                 \
  }

void *in_library(void *rounds);

#ifndef USES_LIBRARY
SPIN(in_library)
#endif

#ifndef LIBRARY
SPIN(in_main)
SPIN(in_thread)
SPIN(in_child)
SPIN(never_run)

static void *const ROUNDS = (void *)8000000;

static void *forever(void *work) {
  for (;;) ((void *(*)(void *))work)(ROUNDS);
}

int main(int argc, char **argv) {
  int serves = argc > 1 && !strcmp(argv[1], "serve");
  pthread_t thread;
  void *result;
  if (fork() == 0) return serves ? !forever(in_child) : !in_child(ROUNDS);
  pthread_create(&thread, NULL, serves ? forever : in_thread, serves ? in_thread : ROUNDS);
  if (serves && fopen("ready", "w")) forever(in_main);
  printf("%p %p\n", in_main(ROUNDS), in_library(ROUNDS));
  pthread_join(thread, &result);
  printf("%p\n", argc > 5 ? never_run(ROUNDS) : result);
  return wait(NULL) < 0;
}
#endif
