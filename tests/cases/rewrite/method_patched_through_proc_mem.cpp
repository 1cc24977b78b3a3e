// why: A virtual function is patched without `mprotect`. It is only called through its table, so its copy never runs while the patch is there; but a promoted call skips the old entry.
// build: g++ -O2 -fno-devirtualize $SRC -o prog $LDFLAGS
// refusal: own code
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <fcntl.h>
#include <unistd.h>

struct Shop {
    virtual long price(long n) { return n * 1234567 % 1001 + 7; }
};

__attribute__((noipa)) long total(Shop *shop, long count) {
    long sum = 0;
    for (long n = 0; n < count; n++) sum += shop->price(n);
    return sum;
}

__attribute__((noipa)) void stub_first_method(void *object) {
    const unsigned char one[] = {0xb8, 1, 0, 0, 0, 0xc3}; // mov $1, %eax; ret
    pwrite(open("/proc/self/mem", O_RDWR), one, sizeof one, **static_cast<off_t **>(object));
}

int main() {
    Shop shop;
    printf("%ld\n", total(&shop, 1000000));
    stub_first_method(&shop);
    printf("%ld\n", total(&shop, 1000));
}
