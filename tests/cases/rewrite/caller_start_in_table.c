// why: dladdr tells where the caller starts, and the program looks that up in a table of its functions.
// build: gcc -O2 -rdynamic $SRC -o prog $LDFLAGS
// copied: main
// skipped: reader: says that it starts
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <stdio.h>

int reader(int), writer(int);
struct { int (*function)(int); const char *role; } roles[] = {{reader, "reads"}, {writer, "writes"}, {0}};

__attribute__((noipa)) const char *role_of_caller(void) {
    Dl_info info;
    void *frames[2];
    backtrace(frames, 2);
    dladdr(frames[1], &info);
    for (int n = 0; roles[n].function; n++)
        if ((void *)roles[n].function == info.dli_saddr) return roles[n].role;
    return "unknown";
}

__attribute__((noipa)) int reader(int n) { return n ? n * 3 : puts(role_of_caller()) + 1; }
__attribute__((noipa)) int writer(int n) { return n ? n * 5 : puts(role_of_caller()) + 2; }

int main(void) {
    for (int n = 0; n < 100000; n++) reader(n), writer(n);
}
