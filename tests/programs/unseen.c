// A program whose time lies where no counter can be. Stripped, `unknown` has neither a symbol nor an FDE.
// `pinned` is found but not copied, as it reads its own code. With BULK, most of the code is unknown.
#include <stdio.h>
#include <stdlib.h>

long unknown(long rounds), pinned(long rounds);

#define LOOP "xor %eax, %eax; 1: add %rdi, %rax; rol $3, %rax; dec %rdi; jg 1b; ret\n"
asm(".pushsection .text\n"
    ".p2align 6; .globl pinned; .type pinned, @function; pinned: .cfi_startproc\n"
    "2: mov 2b+1(%rip), %ecx\n" LOOP
    ".fill 128, 1, 0xc3; .cfi_endproc; .size pinned, .-pinned\n"
    ".p2align 6; .globl unknown; unknown:\n" LOOP
#ifdef BULK
    ".rept 2000; inc %rax; .endr; ret\n"
#endif
    ".popsection");

#define KNOWN(name) \
  __attribute__((noipa, aligned(64))) long name(long rounds) { \
    volatile long sum = 0; \
    _Pragma("GCC unroll 32") for (long round = 0; round < rounds; round++) sum += round % 7; \
    return sum; \
  }
KNOWN(known)
KNOWN(idle)

// The arguments are the rounds of `known`, `unknown` and `pinned`.
int main(int argc, char **argv) {
  if (argc != 4) return idle(argc);
  long sum = known(atol(argv[1]));
  if (atol(argv[2])) sum += unknown(atol(argv[2]));
  if (atol(argv[3])) sum += pinned(atol(argv[3]));
  printf("%ld\n", sum);
}
