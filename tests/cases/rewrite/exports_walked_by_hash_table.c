// why: A program that lists its own exports, as test runners and plugin hosts do, must find each once.
// build: gcc -O2 -rdynamic $SRC -o prog $LDFLAGS
// copied: test_sum
#define _GNU_SOURCE
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

volatile int limit = 100000;

void test_sum(void) {
    long sum = 0;
    for (int n = 0; n < limit; n++) {
        if (limit == 7) printf("%d %ld\n", n, sum);
        sum += n;
    }
    printf("sum %ld\n", sum);
}

int main(void) {
    const ElfW(Sym) *symbols = 0;
    const char *names = 0;
    const unsigned *hash = 0;
    for (ElfW(Dyn) *entry = _DYNAMIC; entry->d_tag; entry++) {
        if (entry->d_tag == DT_SYMTAB) symbols = (void *)entry->d_un.d_ptr;
        if (entry->d_tag == DT_STRTAB) names = (void *)entry->d_un.d_ptr;
        if (entry->d_tag == DT_GNU_HASH) hash = (void *)entry->d_un.d_ptr;
    }
    const unsigned *buckets = hash + 4 + 2 * hash[2], *chains = buckets + hash[0] - hash[1];
    unsigned last = 0;
    for (unsigned n = 0; n < hash[0]; n++) last = buckets[n] > last ? buckets[n] : last;
    while (!(chains[last] & 1)) last++;
    for (unsigned n = hash[1]; n <= last; n++) {
        if (strncmp(names + symbols[n].st_name, "test_", 5)) continue;
        printf("running %s\n", names + symbols[n].st_name);
        fflush(stdout);
        ((void (*)(void))(_r_debug.r_map->l_addr + symbols[n].st_value))();
    }
}
