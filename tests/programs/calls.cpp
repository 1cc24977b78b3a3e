// One of each kind of call that can be made cheaper. Past 100,000 rounds, the other targets and the
// other sides of the guards run too. A library by default, its user with DRIVER, both with ALONE.
#include <cstdio>
#include <cstdlib>
#include <cstring>

extern "C" unsigned run(unsigned rounds);

#ifndef DRIVER
#define KEPT extern "C" __attribute__((noipa))

KEPT unsigned small(unsigned x) { return x * 3 + 1; }
KEPT unsigned other(unsigned x) { return x ^ x >> 7; }
KEPT unsigned forwards(unsigned x) { return small(x + 2); }
KEPT void nothing() {}

KEPT unsigned guarded(unsigned x, unsigned round) {
  if (__builtin_expect(round % 8 != 0 || (x & 1 && round < 100000), 1)) return x;
  if (round > 150000 && round % 64 == 0) throw round;
  char text[16];
  return snprintf(text, sizeof text, "%u", x) + x;
}

KEPT unsigned looping(unsigned x) {
  for (int n = 0; n < 20; n++) x = x * 5 + small(x) % 7;
  return x;
}

KEPT unsigned choose(unsigned kind, unsigned x) {
  switch (kind) {
    case 0: return x * 9;
    case 1: return x / 3;
    case 2: return x ^ 0x55;
    case 3: return x >> 2;
    case 4: return x % 77;
    case 5: return ~x;
    default: return 1;
  }
}

// Both sides are common, so one of them has to jump to their short common end; one does so twice.
extern "C" unsigned diamond(unsigned x);
asm(".pushsection .text; .globl diamond; .type diamond, @function\n"
    "diamond: .cfi_startproc\n"
    "  push %rbx; .cfi_adjust_cfa_offset 8\n"
    "  mov %edi, %ebx; test $4, %edi; jz 1f\n"
    "  rol $3, %ebx; jmp 3f\n"
    "1: test $8, %edi; jz 2f\n"
    "  not %ebx\n"
    "2: jmp 3f\n"
    "3: mov %ebx, %eax; pop %rbx; .cfi_adjust_cfa_offset -8; ret\n"
    ".cfi_endproc; .size diamond, .-diamond; .popsection");

// The scratch register carries an argument through a callee that only jumps.
extern "C" unsigned through_scratch(unsigned x);
asm(".pushsection .data; .balign 8; onward: .quad takes_scratch; .popsection\n"
    ".pushsection .text; .globl through_scratch; .type through_scratch, @function\n"
    "through_scratch: .cfi_startproc; mov %edi, %r11d; call only_jumps; ret\n"
    ".cfi_endproc; .size through_scratch, .-through_scratch; .p2align 4\n"
    ".type only_jumps, @function; only_jumps: .cfi_startproc; jmp *onward(%rip)\n"
    ".cfi_endproc; .size only_jumps, .-only_jumps; .p2align 4\n"
    ".type takes_scratch, @function; takes_scratch: .cfi_startproc; lea 1000(%r11), %eax; ret\n"
    ".cfi_endproc; .size takes_scratch, .-takes_scratch; .popsection");

namespace {
struct Shape {
  virtual unsigned area(unsigned x) = 0;
};
template <unsigned N> struct Polygon : Shape {
  __attribute__((noipa)) unsigned area(unsigned x) override { return guarded(x, 1) * N + 1; }
};
}

static unsigned (*volatile pointer)(unsigned) = small;
static Shape *volatile shapes[] = {new Polygon<3>, new Polygon<5>, new Polygon<7>};
static const char *volatile word = "word";

KEPT unsigned tail(unsigned x) { return pointer(x); }

unsigned run(unsigned rounds) {
  unsigned sum = 0;
  for (unsigned round = 0; round < rounds; round++) {
    if (round == 100000) pointer = other;
    nothing();
    try {
      sum += guarded(sum, round);
    } catch (unsigned thrown) {
      sum ^= thrown;
    }
    sum += forwards(sum) + pointer(round) + tail(sum) + shapes[round % 3]->area(sum) + strlen(word);
    sum += through_scratch(sum) + diamond(sum) + looping(round) + (pointer == small) + choose(round % 4 ? 2 : round % 7, sum);
  }
  return sum;
}
#endif

#if defined DRIVER || defined ALONE
int main(int, char **argv) { printf("%u\n", run(atoi(argv[1]))); }
#endif
