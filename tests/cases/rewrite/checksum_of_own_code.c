// why: a program reads the bytes of its functions, by a pair of labels and through a pointer, and copies one elsewhere
// build: gcc -O2 -o prog $SRC $LDFLAGS
// copied: checksum main
// skipped: guarded: read as data
// skipped: template: read as data
// skipped: inspected: read as data
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

unsigned guarded(unsigned x), template(unsigned x);
extern const unsigned char guarded_end[], template_end[];
__asm__(
    ".text; .globl guarded, guarded_end, template, template_end; .type guarded, @function; .type template, @function\n"
    "guarded: .cfi_startproc; imul $77777, %edi, %eax; ret; .cfi_endproc; .size guarded, .-guarded\n"
    "guarded_end: .p2align 4\n"
    "template: .cfi_startproc; lea 123456(%rdi), %eax; ret; .cfi_endproc; .size template, .-template\n"
    "template_end: .p2align 4");

__attribute__((noipa)) static unsigned inspected(unsigned x) { return x * 1000003 + 5; }

__attribute__((noipa)) static unsigned checksum(const unsigned char *from, const unsigned char *to) {
  unsigned sum = 0;
  while (from < to) sum = sum * 31 + *from++;
  return sum;
}

int main(void) {
  unsigned sum = 0;
  for (unsigned i = 0; i < 1000; i++) sum += guarded(i) + inspected(sum) + template(i);
  for (int i = 0; i < 6; i++) sum = sum * 7 + ((const volatile unsigned char *)inspected)[i];
  unsigned (*copy)(unsigned) = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(copy, template, template_end - (const unsigned char *)template);
  printf("%u %u %u\n", sum, checksum((const unsigned char *)guarded, guarded_end), copy(1));
}
