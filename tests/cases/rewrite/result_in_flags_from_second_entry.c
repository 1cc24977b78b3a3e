// why: a function returns something in the flags only to those who call it past its start
// build: gcc -O2 -mno-red-zone $LDFLAGS $SRC -o prog
// copied: main is_three
#include <stdio.h>

__asm__(".text\n.type is_three, @function\nis_three: .cfi_startproc\n"
        "  mov $1, %edi\n"
        ".Lsecond_entry: cmp $3, %edi\n  mov %esi, %ecx\n  jb 1f\n  mov %edi, %ecx\n"
        "1: ret\n.cfi_endproc\n.size is_three, . - is_three\n");

int main(void) {
  for (int number = 2; number < 5; number++) {
    unsigned char is_equal;
    __asm__ volatile("call .Lsecond_entry\n sete %0" : "=r"(is_equal) : "D"(number) : "rcx", "cc", "memory");
    printf("%d\n", is_equal);
  }
}
