// why: A test program writes a jump over a library's function. The library calls it through the PLT, so no copy runs while the patch is there, and the training sees nothing.
// build: gcc -O2 -fPIC -shared -DLIBRARY $SRC -o libprice.so $LDFLAGS
// build: gcc -O2 $SRC -o prog -L. -lprice -Wl,-rpath,'$ORIGIN'
// target: libprice.so
// refusal: own code
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

long price(long n), total(long count);

#ifdef LIBRARY
long price(long n) { return n * 1234567 % 1001 + 7; }

long total(long count) {
    long sum = 0;
    for (long n = 0; n < count; n++) sum += price(n);
    return sum;
}
#else
static long mock(long n) { return 1; }

int main(void) {
    printf("%ld\n", total(1000000));
    unsigned char jump[12] = {0x48, 0xb8, [10] = 0xff, 0xe0}; // movabs $mock, %rax; jmp *%rax
    void *target = mock;
    memcpy(jump + 2, &target, 8);
    mprotect((void *)((uintptr_t)price & -4096), 4096, PROT_READ | PROT_WRITE | PROT_EXEC);
    memcpy(price, jump, sizeof jump);
    printf("%ld\n", total(1000));
}
#endif
