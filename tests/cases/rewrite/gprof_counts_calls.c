// why: under -pg, mcount records only the calls that come from below etext, so those of new code vanish from gprof's profile
// build: gcc -O2 -pg -o prog $SRC $LDFLAGS && cp prog with_symbols
// run: rm -f gmon.out; ./prog && gprof -b -p with_symbols gmon.out | awk '$NF == "work" { print $4, "calls" }'
// refusal: gprof
#include <stdio.h>

__attribute__((noipa)) int work(int n) { return n % 3 ? n * 2 : n / 3; }

int main(void) {
  int sum = 0;
  for (int i = 0; i < 1000; i++) sum += work(i);
  printf("%d\n", sum);
}
