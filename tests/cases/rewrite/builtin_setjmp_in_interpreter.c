// why: an interpreter's loop catches errors with __builtin_setjmp, whose stored label tempts an optimizer to leave the hottest function alone
// build: gcc -O2 -rdynamic -o prog $SRC $LDFLAGS
// train: ./prog 4
// run: ./prog 6
// copied: interpret raise_error main
#include <stdio.h>
#include <stdlib.h>

struct machine {
  void *rescue[5];
  unsigned pc, value, errors;
};

__attribute__((noipa, noreturn)) static void raise_error(struct machine *machine) {
  __builtin_longjmp(machine->rescue, 1);
}

__attribute__((noipa)) void interpret(struct machine *machine, const unsigned char *code, unsigned length) {
  if (__builtin_setjmp(machine->rescue)) machine->errors++;
  while (machine->pc < length) {
    switch (code[machine->pc++]) {
      case 0: machine->value += 99; break;
      case 1: machine->value *= 21; break;
      case 2: machine->value ^= machine->value >> 9; break;
      case 3:
        if (machine->value % 64 == 0) raise_error(machine);
        break;
      case 4: machine->value = ~machine->value; break;
      default: raise_error(machine);
    }
  }
}

int main(int argc, char **argv) {
  static unsigned char code[5000];
  struct machine machine = {.value = 1};
  unsigned kinds = atoi(argv[argc - 1]);
  for (unsigned i = 0; i < sizeof code; i++) code[i] = (i + i / 7) % kinds;
  interpret(&machine, code, sizeof code);
  printf("%u after %u errors\n", machine.value, machine.errors);
}
