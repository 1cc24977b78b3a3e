// why: a program changes a number in the middle of its own function, where no test of the entry sees it
// build: gcc -O2 -static -o prog $SRC $LDFLAGS
// refusal: own code
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

__attribute__((noipa)) int price(int count) { return count * count * count / 7 * 0x1234567; }

char *volatile code = (char *)price;

int main(void) {
  int old = 0x1234567, new = 3;
  printf("%d\n", price(3));
  mprotect((void *)((uintptr_t)code & -4096), 8192, PROT_READ | PROT_WRITE | PROT_EXEC);
  char *place = memmem(code, 64, &old, sizeof old);
  if (place) memcpy(place, &new, sizeof new);
  printf("%d\n", price(3));
}
