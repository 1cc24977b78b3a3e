// why: A program takes a return address for its own if it lies between its first and its last address.
// build: gcc -O2 $SRC -o prog $LDFLAGS
// refusal: below `end`
#include <execinfo.h>
#include <stdio.h>

extern char __executable_start[], _end[];

__attribute__((noipa)) int own_frames(void) {
    void *frames[16];
    int own = 0;
    for (int n = backtrace(frames, 16); n--;) own += (char *)frames[n] >= __executable_start && (char *)frames[n] < _end;
    return own;
}

__attribute__((noipa)) int work(int n) { return n % 1000 ? n : own_frames() + 1; }

int main(void) {
    long sum = 0;
    for (int n = 0; n < 100000; n++) sum += work(n);
    printf("%ld %d\n", sum, own_frames());
}
