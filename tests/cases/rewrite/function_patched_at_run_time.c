// why: a test replaces a function by writing a jump over its entry, which calls that go straight to a copy never see
// build: gcc -O0 -o prog $SRC $LDFLAGS
// refusal: own code
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

struct hook {
  unsigned char *function, *replacement;
};

static void install(const struct hook *hook) {
  void *page = (void *)((uintptr_t)hook->function & -4096);
  size_t size = hook->function + 5 - (unsigned char *)page;
  int32_t distance = hook->replacement - (hook->function + 5);
  mprotect(page, size, PROT_READ | PROT_WRITE | PROT_EXEC);
  hook->function[0] = 0xe9;
  memcpy(hook->function + 1, &distance, sizeof distance);
  mprotect(page, size, PROT_READ | PROT_EXEC);
}

int charge(int cents) { return printf("real charge of %d\n", cents); }
int pretend_to_charge(int cents) { return printf("pretended charge of %d\n", cents); }

int main(void) {
  struct hook hook = {(unsigned char *)charge, (unsigned char *)pretend_to_charge};
  charge(1);
  install(&hook);
  charge(2);
}
