// why: An allocator notes its caller for a leak report, which dladdr names. That need not cost every function that allocates.
// build: gcc -O2 -rdynamic $SRC -o prog $LDFLAGS
// copied: work
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static void *last_caller;

__attribute__((noipa)) void *allocate(size_t size) {
    last_caller = __builtin_return_address(0);
    return malloc(size);
}

__attribute__((noipa)) long work(int n) {
    long sum = 0;
    for (int k = 0; k < 100; k++) sum += k * n % 7;
    free(allocate(16));
    return sum;
}

int main(void) {
    long sum = 0;
    for (int n = 0; n < 10000; n++) sum += work(n);
    Dl_info info;
    dladdr(last_caller, &info);
    printf("%ld %s\n", sum, info.dli_sname);
}
