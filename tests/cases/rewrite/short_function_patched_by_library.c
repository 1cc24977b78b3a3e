// why: A mocking library writes a jump over a function that is shorter than one, and over the padding behind it.
// build: gcc -O2 -fPIC -shared -DLIBRARY $SRC -o libmock.so
// build: gcc -O2 $SRC -o prog -L. -lmock -Wl,-rpath,'$ORIGIN' $LDFLAGS
// refusal: own code
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#ifdef LIBRARY
void replace(void *function, void *mock) {
    unsigned char jump[5] = {0xe9};
    int32_t distance = (char *)mock - (char *)function - 5;
    memcpy(jump + 1, &distance, 4);
    mprotect((void *)((uintptr_t)function & -4096), 4096, PROT_READ | PROT_WRITE | PROT_EXEC);
    memcpy(function, jump, 5);
}
#else
void replace(void *function, void *mock);

__attribute__((noipa)) int is_offline(void) { return 0; }
__attribute__((noipa)) int always(void) { return 1; }

__attribute__((noipa)) long count(void) {
    long sum = 0;
    for (int n = 0; n < 100000; n++) sum += is_offline();
    return sum;
}

int main(void) {
    printf("%ld\n", count());
    replace(is_offline, always);
    printf("%ld\n", count());
}
#endif
