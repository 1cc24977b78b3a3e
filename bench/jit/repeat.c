// Runs a program's renamed `main` ROUNDS times, and prints each round's seconds on standard error.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

int repeated_main(int argc, char **argv);

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
  for (int left = atoi(getenv("ROUNDS")); left > 0; left--) {
    double start = now();
    if (repeated_main(argc, argv) != 0) return 1;
    fprintf(stderr, "%.6f\n", now() - start);
  }
}
