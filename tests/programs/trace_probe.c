// A hot function that opens with a statically defined trace probe.
#include <sys/sdt.h>

__attribute__((noipa)) static int step(int n) {
  DTRACE_PROBE1(demo, step, n);
  return n % 3 ? n * 5 : n / 7;
}

int main(void) {
  volatile int sum = 0;
  for (int n = 41; n < 141; n++) sum += step(n);
}
