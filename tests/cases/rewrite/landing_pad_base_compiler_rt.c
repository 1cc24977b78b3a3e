// why: compiler-rt's personality for C counts landing pads from the function's start, and ignores a base that a new exception table names
// needs: libclang-rt-22-dev
// build: clang-22 -O2 -fexceptions --rtlib=compiler-rt --unwindlib=libgcc -o prog $SRC -pthread $LDFLAGS
// train: ./prog
// run: ./prog leave
// copied: guarded maybe_leave body
#include <pthread.h>
#include <stdio.h>

static void clean_up(int *value) { printf("cleanup %d\n", *value); }

__attribute__((noinline)) void maybe_leave(int leave) {
  if (leave) pthread_exit(NULL);
}

__attribute__((noinline)) void guarded(int leave) {
  int value __attribute__((cleanup(clean_up))) = leave;
  maybe_leave(leave);
}

static void *body(void *leave) {
  guarded(0);
  guarded((long)leave);
  return NULL;
}

int main(int argc, char **argv) {
  pthread_t thread;
  pthread_create(&thread, NULL, body, (void *)(argc - 1L));
  pthread_join(thread, NULL);
  puts("joined");
}
