// `work` calls `wrapper` through a pointer, and that ends by jumping to the C library.
#include <stdlib.h>

__attribute__((noipa)) long wrapper(const char *text) { return strtol(text + 1, NULL, 10); }

long (*volatile parse)(const char *) = wrapper;

__attribute__((noipa)) long work(void) {
  long sum = 0;
  for (int n = 0; n < 1000; n++) sum += parse("+2");
  return sum;
}

int main(void) { return work() != 2000; }
