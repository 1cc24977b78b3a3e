// why: hardened code compares the return address that a call left below the stack with the label behind that call, and its switch is a jump that could excuse any label
// build: clang-22 -O2 -mspeculative-load-hardening -o prog $SRC $LDFLAGS
// skipped: main: return address
#include <stdio.h>

int main(int argc, char **argv) {
  for (int n = 0; n < 9; n++) {
    switch (n + argc) {
      case 1: puts("one"); break;
      case 2: printf("%d\n", n); break;
      case 3: putchar('x'); break;
      case 4: fflush(NULL); break;
      case 5: puts(argv[0] ? "named" : "nameless"); break;
      case 6: printf("%x\n", argc);
    }
  }
}
