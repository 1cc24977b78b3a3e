// why: macros, numbers and symbol versions that are declared outside functions hold inside them
#include <stdio.h>
#include <stdlib.h>

__asm__(".ifndef GUARD; .set GUARD, 1\n"
        ".macro triple r # a comment; with a semicolon\n lea (\\r,\\r,2), \\r\n.endm\n"
        ".macro ninefold r; triple \\r; triple \\r; .endm\n"
        ".endif\n"
        // Without this definition, the function would still assemble.
        ".macro neg r; add $100, \\r; .endm\n"
        ".pushsection .rodata\n1: .ascii \"a;#\\\"\"\n.set LENGTH, . - 1b\n.popsection");

// The old version refuses to allocate the result.
char *old_realpath(const char *, char *);
__asm__(".symver old_realpath, realpath@GLIBC_2.2.5");

__attribute__((noinline)) static long compute(long x) {
  __asm__("ninefold %0; neg %0; add $LENGTH, %0" : "+r"(x));
  return x;
}

int main(int count, char **arguments) {
  printf("%ld\n", compute(count));
  printf("%d %d\n", old_realpath("/", NULL) == NULL, realpath("/", NULL) == NULL);
}
