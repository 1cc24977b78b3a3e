// why: pointers to functions aligned to 256 bytes carry a tag in their low bits, for which a less aligned copy has no room
// build: gcc -O2 -o prog $SRC $LDFLAGS
// copied: triple quintuple main
#include <stdint.h>
#include <stdio.h>

typedef int (*function)(int);

__attribute__((noinline, aligned(256))) int triple(int x) { return x * 3 + 1; }
__attribute__((noinline, aligned(256))) int quintuple(int x) { return x * 5 + 1; }

function volatile functions[] = {triple, quintuple};

int main(void) {
  long sum = 0;
  for (int i = 0; i < 1000; i++) {
    uintptr_t tagged = (uintptr_t)functions[i & 1] | (i & 255);
    function untagged = (function)(tagged & ~(uintptr_t)255);
    sum += untagged(tagged & 255);
  }
  printf("%ld\n", sum);
}
