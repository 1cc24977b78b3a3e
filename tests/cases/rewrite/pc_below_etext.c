// why: a crash handler takes a frame for its own if it lies between __executable_start and etext, and new code lies beyond them
// build: gcc -O2 -o prog $SRC $LDFLAGS
// refusal: etext
#include <execinfo.h>
#include <stdio.h>

extern char __executable_start[], etext[];

__attribute__((noipa)) int count_own_frames(void) {
  void *frames[16];
  int count = backtrace(frames, 16), own = 0;
  for (int i = 0; i < count; i++) {
    char *pc = frames[i];
    own += pc >= __executable_start && pc < etext;
  }
  return own;
}

__attribute__((noipa)) int work(int n) {
  if (n == 99) printf("own frames: %d\n", count_own_frames());
  return n + 1;
}

__attribute__((noipa)) int weigh(int n) { return n % 3 ? n * 5 : n / 3; }

int main(void) {
  int sum = 0;
  for (int i = 0; i < 100; i++) sum += weigh(work(i));
  printf("%d\n", sum);
}
