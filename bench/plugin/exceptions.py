"""Writes random C++ programs that throw, catch and clean up. csmith writes none of that."""

import random

PRELUDE = """
extern "C" int printf(const char *, ...);
static unsigned long trace;
static int fuse, steps;
struct Base { int value; };
struct Derived : Base {};
struct Other { long value; };
__attribute__((noinline)) void note(unsigned n) { trace = trace * 1000003 + n; }
__attribute__((noinline, cold)) void rare(unsigned n) { note(n + 7); }
__attribute__((noinline)) unsigned risk(unsigned n) {
  note(n);
  if (++steps % 61 == fuse || steps % 17 == fuse / 3) switch ((n + steps) % 5) {
    case 0: throw int(n);
    case 1: throw Base{steps};
    case 2: throw Derived{{steps}};
    case 3: throw Other{steps};
    default: throw 0.5;
  }
  return n * 7 + steps;
}
__attribute__((noinline)) void peek(const unsigned *cell) { note(*cell); }
template <int N> struct Object {
  unsigned cells[N];
  Object(unsigned n) { for (unsigned &cell : cells) cell = n++; risk(n); }
  ~Object() { peek(cells); if (cells[0] & 1) peek(cells + N - 1); }
};
"""

MAIN = """
int main() {
  unsigned (*volatile start)(unsigned, unsigned) = f%d;
  for (fuse = 0; fuse < 61; fuse++)
    for (unsigned n = 0; n < 4; n++) {
      steps = 0;
      try { note(start(n, fuse)); } catch (int) { note(1); } catch (Base &) { note(2); } catch (...) { note(3); }
      printf("%%lx\\n", trace);
    }
}
"""

HANDLERS = [
    ("int e", "e"),
    ("Derived &e", "e.value"),
    ("Base &e", "e.value"),
    ("Other e", "e.value"),
    ("double e", "(e < 1)"),
]


class Writer:
    def __init__(self, seed: int) -> None:
        self.dice = random.Random(seed)
        self.functions = 0
        self.objects = 0

    def variable(self) -> str:
        return self.dice.choice("abcd")

    def value(self) -> str:
        operator = self.dice.choice("+-^*")
        return f"({self.variable()} {operator} {self.dice.choice([self.variable(), str(self.dice.randrange(99))])})"

    def test(self) -> str:
        return f"{self.value()} % {self.dice.randrange(2, 6)} == 0"

    def block(self, depth: int, in_loop: bool = False, in_handler: bool = False) -> str:
        count = self.dice.randrange(1, 5)
        return "{\n" + "\n".join(self.statement(depth, in_loop, in_handler) for _ in range(count)) + "\n}"

    def statement(self, depth: int, in_loop: bool, in_handler: bool) -> str:
        kind = self.dice.randrange(13 if depth else 8)
        if kind < 2:
            return f"{self.variable()} += risk({self.value()});"
        if kind < 4:
            self.objects += 1
            return f"Object<{self.dice.choice([1, 3, 9])}> o{self.objects}({self.value()});"
        if kind == 4 and self.functions:
            return f"{self.variable()} ^= f{self.dice.randrange(self.functions)}({self.value()}, {self.value()});"
        if kind < 6:
            return f"{self.variable()} = {self.value()}; note({self.value()});"
        if kind < 8:
            jumps = [
                f"return {self.value()}",
                f"throw int({self.value()})",
                f"throw Other{{{self.value()}}}",
            ]
            jumps += ["break", "continue"] * in_loop + ["throw"] * 2 * in_handler
            return f"if ({self.test()}) {self.dice.choice(jumps)};"
        if kind == 8:
            return f"for (unsigned i = a % 3; i < 3; i++) {self.block(depth - 1, True, in_handler)}"
        inner = self.block(depth - 1, in_loop, in_handler)
        if kind == 9:
            return f"if ({self.test()}) {{ rare({self.value()}); {inner} }}"
        if kind == 10:
            return f"if ({self.test()}) {inner} else {self.block(depth - 1, in_loop, in_handler)}"
        handlers = self.dice.sample(HANDLERS, self.dice.randrange(1, 4)) + [("...", "5")] * self.dice.randrange(2)
        catches = (
            f"catch ({caught}) {{ {self.variable()} += {read}; {self.block(depth - 1, in_loop, True)} }}"
            for caught, read in handlers
        )
        return f"try {inner} {' '.join(catches)}"

    def function(self) -> str:
        linkage = self.dice.choice(["", "static", "inline"])
        guard = self.dice.choice(["", f"if ({self.test()} || {self.test()}) return {self.value()};"])
        body = self.block(3) + self.block(2)
        head = f"{linkage} unsigned f{self.functions}(unsigned a, unsigned b)"
        self.functions += 1
        return f"{head} {{\nunsigned c = a * 3, d = b + 1;\n{guard}\n{body}\nreturn a + b * c - d;\n}}\n"


def program(seed: int) -> str:
    writer = Writer(seed)
    functions = "".join(writer.function() for _ in range(4))
    return PRELUDE + functions + MAIN % (writer.functions - 1)
