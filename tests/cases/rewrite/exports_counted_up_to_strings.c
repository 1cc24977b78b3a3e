// why: A common way to count a file's dynamic symbols is the distance from them to their strings, which GNU ld and gold put next.
// build: gcc -O2 -rdynamic $SRC -o prog $LDFLAGS
// copied: test_sum
#include <link.h>
#include <stdio.h>
#include <string.h>

volatile int limit = 100000;

void test_sum(void) {
    long sum = 0;
    for (int n = 0; n < limit; n++) sum += n;
    printf("sum %ld\n", sum);
}

int main(void) {
    const ElfW(Sym) *symbol = 0;
    const char *names = 0;
    for (ElfW(Dyn) *entry = _DYNAMIC; entry->d_tag; entry++) {
        if (entry->d_tag == DT_SYMTAB) symbol = (void *)entry->d_un.d_ptr;
        if (entry->d_tag == DT_STRTAB) names = (void *)entry->d_un.d_ptr;
    }
    for (; (const char *)symbol < names; symbol++)
        if (!strncmp(names + symbol->st_name, "test_", 5)) ((void (*)(void))(_r_debug.r_map->l_addr + symbol->st_value))();
    puts("done");
}
