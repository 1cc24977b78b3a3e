// why: a function without debug information holds inlined code that has some, whose records must not span two functions
// build: clang-22 -O2 -g -fverify-intermediate-code $PASSES -o prog $SRC
#include <stdio.h>
#include <stdlib.h>

struct pair {
  int first, second;
};

__attribute__((noinline, weak)) void change(struct pair *pair) { pair->first = pair->second + 1; }

static int check(int number) {
  struct pair pair;
  if (__builtin_expect(number < 0, 0)) {
    pair.second = 7;
    change(&pair);
    printf("%d %d\n", pair.first, pair.second);
    pair.first = 3;
    change(&pair);
    printf("bad %d %d\n", pair.first, number);
    fflush(stdout);
    exit(3);
  }
  return number;
}

__attribute__((nodebug, noinline)) int user(int number) { return check(number) + 1; }

int main(int argc, char **argv) {
  printf("%d\n", user(argc));
  return user(-argc);
}
