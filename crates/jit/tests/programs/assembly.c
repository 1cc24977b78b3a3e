// why: assembly names symbols that the IR never declares, and defines data that a forked child must not share
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

__asm__(".data\n.globl in_assembly\nin_assembly: .quad labs, by_name\n.comm common_word, 8, 8\n.text");
extern long (*in_assembly[])(long), common_word;
long by_name(long x) { return x + 1; }

__attribute__((noinline)) static void *undeclared(void) {
  void *address;
  __asm__("mov toupper@GOTPCREL(%%rip), %0" : "=r"(address));
  return address;
}

__attribute__((noinline)) static int *own_word(void) {
  int *address;
  __asm__(".pushsection .data\n1: .long 7\n.popsection\nlea 1b(%%rip), %0" : "=r"(address));
  return address;
}

int main(void) {
  printf("%ld %ld %ld\n", in_assembly[0](-3), in_assembly[1](3), ++common_word);
  printf("%c\n", ((int (*)(int))undeclared())('a'));
  int *word = own_word();
  if (fork() == 0) _exit(++*word);
  wait(NULL);
  printf("%d\n", *word);
}
