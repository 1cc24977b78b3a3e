// why: A call through a null table faults, and the handler throws. Added code that has pushed a register when it reads the operand gives the landing pad a wrong stack.
// build: clang++-22 -O2 $SRC -o prog $LDFLAGS
// copied: guarded
#include <csignal>
#include <cstdio>

struct Operations {
    int (*first)(int), (*step)(int);
};

static int step(int n) { return n * 1234567u % 1001; }
const Operations usual = {nullptr, step}, *volatile none;

extern "C" __attribute__((noinline)) int guarded(const Operations *table, int n) {
    try {
        return table->step(n) + 1;
    } catch (int) {
        return -1;
    }
}

int main() {
    struct sigaction action = {};
    action.sa_handler = [](int) { throw 1; };
    action.sa_flags = SA_NODEFER;
    sigaction(SIGSEGV, &action, nullptr);
    long sum = 0;
    for (int n = 0; n < 1000000; n++) sum += guarded(&usual, n);
    printf("%ld\n", sum);
    fflush(stdout);
    printf("%d\n", guarded(none, 1));
}
