// why: a hook is written over a function's entry with no call of mprotect, and taken away again before the end
// build: gcc -O2 -fcf-protection=full -o prog $SRC $LDFLAGS
// refusal: own code
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

__attribute__((noipa)) int charge(int cents) { return printf("real charge of %d\n", cents) + 1; }
__attribute__((noipa)) int pretend_to_charge(int cents) { return printf("pretended charge of %d\n", cents) + 1; }

int (*volatile hooked)(int) = charge, (*volatile hook)(int) = pretend_to_charge;

int main(void) {
  struct __attribute__((packed)) {
    unsigned char opcode;
    int32_t distance;
  } jump = {0xe9, (intptr_t)hook - (intptr_t)hooked - 5}, saved;
  int memory = open("/proc/self/mem", O_RDWR);
  charge(1);
  if (pread(memory, &saved, 5, (off_t)hooked) != 5 || pwrite(memory, &jump, 5, (off_t)hooked) != 5) return 9;
  charge(2);
  if (pwrite(memory, &saved, 5, (off_t)hooked) != 5) return 9;
  charge(3);
}
