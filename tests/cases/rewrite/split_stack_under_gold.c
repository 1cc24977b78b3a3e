// why: gold makes split-stack functions call __morestack_non_split, which steps over the ret after the call, so what follows that ret must stay there
// build: gcc -O2 -fsplit-stack -fuse-ld=gold -o prog $SRC $LDFLAGS
// run: { timeout 10 ./prog; echo "exit $?"; } | head -n 20
// copied: __generic_morestack_set_initial_sp
// skipped: show: return address
// skipped: mix: return address
// skipped: main: return address
#include <stdio.h>

__attribute__((noinline)) int show(int n) { return n % 1000 ? n : printf("%d\n", n); }

__attribute__((noinline)) unsigned mix(unsigned sum, unsigned n) { return n % 3 ? sum + n : sum * 5; }

int main(void) {
  unsigned sum = 0;
  for (int i = 0; i < 3000; i++) sum = mix(sum, show(i));
  printf("%u\n", sum);
}
