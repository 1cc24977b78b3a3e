// why: GNAT's run time leaves its own frames out of an exception's traceback. It knows them as those between two functions that return their own addresses.
// build: gcc -O2 -fno-toplevel-reorder -fno-reorder-functions -fno-optimize-sibling-calls $SRC -o prog $LDFLAGS
// copied: work
// skipped: raise_error: between two functions
#include <execinfo.h>
#include <stdio.h>

static int frames_outside(char *low, char *high);
static void *last_marker(void);

__attribute__((noipa)) static void *first_marker(void) { return first_marker; }
__attribute__((noipa)) static int record(void) { return frames_outside(first_marker(), last_marker()); }
__attribute__((noipa)) static int raise_error(void) { return record(); }
__attribute__((noipa)) static void *last_marker(void) { return last_marker; }

__attribute__((noipa)) static int frames_outside(char *low, char *high) {
    void *frames[16];
    int kept = 0;
    for (int n = backtrace(frames, 16); n--;) kept += (char *)frames[n] < low || (char *)frames[n] > high;
    return kept;
}

__attribute__((noipa)) int work(int n) { return n % 1000 ? 0 : raise_error(); }

int main(void) {
    long sum = 0;
    for (int n = 0; n < 100000; n++) sum += work(n);
    printf("%ld\n", sum);
}
