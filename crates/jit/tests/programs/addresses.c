// why: a function has one address in all tiers, and symbols of every kind resolve as they do natively
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

__attribute__((noinline, aligned(256))) void *self(void) { return self; }
void *other_name(void) __attribute__((alias("self")));
void *(*volatile stored)(void) = self;

extern int absent(void) __attribute__((weak));
extern int absent_data __attribute__((weak));

static int chosen(void) { return 11; }
static void *choose(void) { return chosen; }
int indirect(void) __attribute__((ifunc("choose")));

__attribute__((section("numbers"), used)) static const int three = 3, four = 4;
extern const int __start_numbers[], __stop_numbers[];

__attribute__((used)) static int for_assembly(void) { return 13; }
__asm__(".text\n.globl in_assembly\nin_assembly: jmp for_assembly@PLT");
int in_assembly(void);

// The code generator must not take this for the library's function.
__attribute__((noinline)) static double floor(double x) { return x + 100; }

char huge[1 << 30];
const char huge_constant[1 << 28];

__attribute__((noinline)) static int relative_goto(int which) {
  static const int offsets[] = {&&one - &&one, &&two - &&one, &&many - &&one};
  goto *(&&one + offsets[which]);
one:
  return puts("one");
two:
  return printf("two %d\n", which);
many:
  return -1;
}

static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

int main(int argc, char **argv) {
  long same = 0;
  for (int i = 0; i < 3000000; i++) same += stored() == stored && other_name() == stored;
  printf("%ld %d\n", same, (int)((uintptr_t)stored % 256));
  printf("%d %d %d %d\n", absent ? absent() : -1, &absent_data != NULL, indirect(), in_assembly());
  int total = 0;
  for (const int *at = __start_numbers; at < __stop_numbers; at++) total += *at;
  huge[sizeof huge - argc] = 5 + ((const volatile char *)huge_constant)[argc << 27];
  printf("%d %g %d\n", total, floor(argc + 0.5), huge[sizeof huge - 1]);
  for (int which = argc - 1; which < 3; which++) printf("%d\n", relative_goto(which));
  int numbers[] = {3, argc, 2};
  qsort(numbers, 3, sizeof *numbers, compare);
  printf("%d %d %d\n", numbers[0], numbers[1], numbers[2]);
}
