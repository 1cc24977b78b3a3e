// why: data that a function's assembly defines exists once, however hot the function gets
#include <stdio.h>

__attribute__((noinline)) static int count(void) {
  int calls;
  __asm__ volatile(".pushsection .data\n1: .long 0\n.popsection\nincl 1b(%%rip); movl 1b(%%rip), %0" : "=r"(calls));
  return calls;
}

int main(void) {
  int calls = 0;
  for (int n = 0; n < 20000000; n++) calls = count();
  printf("%d\n", calls);
}
