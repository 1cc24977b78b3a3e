// why: a small program runs under a limit of 1 GiB on address space, which a JIT that reserves its memory ahead exceeds at the start
// run: ulimit -v 1048576 && ./prog
#include <stdio.h>

int main(void) { puts("started"); }
