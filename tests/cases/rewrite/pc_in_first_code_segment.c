// why: A program finds its code as the executable segment that holds one of its functions, and tests return addresses against that.
// build: gcc -O2 $SRC -o prog $LDFLAGS
// refusal: allowed
// copied: work
#define _GNU_SOURCE
#include <execinfo.h>
#include <link.h>
#include <stdio.h>

static char *low, *high;

static int find_code(struct dl_phdr_info *file, size_t size, void *unused) {
    for (int n = 0; n < file->dlpi_phnum; n++) {
        const ElfW(Phdr) *segment = &file->dlpi_phdr[n];
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X) {
            low = (char *)file->dlpi_addr + segment->p_vaddr, high = low + segment->p_memsz;
            break;
        }
    }
    return 1;
}

__attribute__((noipa)) int called_from_program(void) {
    void *frames[2];
    backtrace(frames, 2);
    char *caller = frames[1];
    return caller >= low && caller < high;
}

__attribute__((noipa)) int work(int n) { return n % 1000 ? 0 : called_from_program() * 2; }

int main(void) {
    dl_iterate_phdr(find_code, 0);
    long sum = 0;
    for (int n = 0; n < 100000; n++) sum += work(n);
    printf("%ld\n", sum);
}
