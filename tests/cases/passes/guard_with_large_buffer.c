// why: a guard touches a large buffer, which must not move into each frame of a recursive caller
// build: clang-22 -O2 $PASSES -o prog $SRC
// run: ulimit -s 2048 && ./prog
#include <stdio.h>
#include <string.h>

int verbose;
long total;

static void note(const char *name, int count) {
  char line[16384];
  line[0] = name[0];
  if (__builtin_expect(!verbose, 1)) return;
  for (int n = 0; n < count; n++) {
    snprintf(line + 1, sizeof line - 1, "%s %d", name, n);
    puts(line);
    total += strlen(line);
    printf("%d %d %ld\n", n, count, total);
    printf("%s %s\n", line, name);
    fflush(stdout);
    printf("%ld %s\n", total, name);
  }
}

__attribute__((noinline)) long walk(int depth) {
  if (!depth) return 0;
  note("walk", depth);
  long rest = walk(depth - 1);
  total ^= rest;
  return rest * 3 % 1000 + depth;
}

int main(int argc, char **argv) {
  verbose = argc > 5;
  note(argv[0], argc);
  printf("%ld\n", walk(1000));
}
