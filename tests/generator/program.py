"""Writes a program: a few functions, each of which calls only earlier ones, and a loop that runs them all."""

from collections.abc import Callable
from dataclasses import replace
from random import Random

from .interpreter import interpreter
from .statements import KINDS, Function, Scope, arithmetic, call, catch, cleanup, virtual_call
from .toolchain import CLANG, STACK_CLASH, Toolchain

# Every function that hotcold is expected to copy has this in its symbol.
MARK = "generated_"
# The most arguments that each convention is given. preserve_none has its last two in r11 and rax.
ARITIES = {
    "PLAIN": 8,
    "MS_ABI": 6,
    "NO_CALLER_SAVED": 3,
    "PRESERVE_NONE": 12,
    "PRESERVE_MOST": 6,
    "PRESERVE_ALL": 6,
    "REGCALL": 11,
}
# The others promise to keep registers that an unwinder does not restore, or that a tail call needs for arguments.
ORDINARY = ("PLAIN", "PRESERVE_NONE")
LIBRARY = [
    Function("library_plain", "PLAIN", 2),
    Function("library_ms_abi", "MS_ABI", 6),
    Function("library_preserve_none", "PRESERVE_NONE", 12),
    Function("library_preserve_most", "PRESERVE_MOST", 3),
    Function("library_preserve_all", "PRESERVE_ALL", 3),
    Function("library_regcall", "REGCALL", 11),
]
PRELUDE = """#include "support.h"
static u untrained, trace;
WHOLE __attribute__((cold)) static u complain(u value) { return trace = trace * 7 + value; }
WHOLE __attribute__((noreturn)) static void jump_back(void **buffer) { __builtin_longjmp(buffer, 1); }
static inline void release(u *held) { trace = trace * 5 + *held; }
"""
ERRORS = """struct Error { u value; };
struct Worse : Error { Worse(u value) : Error{value} {} };
"""
SHAPES = """struct Shape {
  WHOLE virtual u generated_method(u x) { return x * 3 + 1; }
  WHOLE u generated_own(u x) { return x % 7 ? x + 2 : x / 7; }
};
struct Ring : Shape { WHOLE u generated_method(u x) override { return x & 4 ? x / 3 : x * 5; } };
struct Plain : Shape {};
static Shape shape; static Ring ring; static Plain plain;
static Shape *volatile shapes[] = {&shape, &ring, &plain};
typedef u (Shape::*Method)(u);
Method methods[] = {&Shape::generated_method, &Shape::generated_own};
static inline void *first_slot(Shape *shape) { void **table; __builtin_memcpy(&table, shape, 8); return *table; }
"""


def needs_scratch_registers(function: Function) -> bool:
    """Whether r10 or r11 may hold a value across a call of it."""
    return function.arity > 10 if function.convention in ORDINARY else function.convention != "MS_ABI"


def mix(values: list[str]) -> str:
    return " + ".join(f"{value} * {2 * n + 1}" for n, value in enumerate(values))


def leaf(scope: Scope) -> str:
    """Small enough to inline."""
    return f"x = {mix(scope.values)};"


def guarded(scope: Scope) -> str:
    """The early return can be inlined without the rest."""
    return f"if (x % 16) return x + 1; {scope.block()}"


def general(scope: Scope) -> str:
    return f"{scope.block(3)}\n  x += {mix(scope.values)};"


def catches_jump(scope: Scope) -> str:
    jump = f"if ({scope.rare_condition()}) jump_back(buffer);"
    start = f"void *buffer[5]; volatile u kept = {scope.expression()};"
    return f"{start} if (__builtin_setjmp(buffer)) return kept + 1; x = kept; {scope.block(1)} {jump}"


class Program:
    def __init__(self, random: Random, toolchain: Toolchain) -> None:
        self.random, self.toolchain = random, toolchain
        # A program that has few kinds of statement has enough of each for them to meet.
        self.kinds = [arithmetic, call, random.choice([catch, cleanup]), *random.sample(KINDS, 4)]
        others = list(ARITIES)[1:] if toolchain.compiler == CLANG else ["MS_ABI", "NO_CALLER_SAVED"]
        favoured = ["PRESERVE_NONE"] * 4 if toolchain.compiler == CLANG else []
        other = random.choice(others + favoured)
        # Clang probes a large frame with r11, even where that holds an argument.
        is_miscompiled = other == "PRESERVE_NONE" and STACK_CLASH in toolchain.flags
        self.conventions = ["PLAIN", "PLAIN", "PLAIN" if is_miscompiled else other]
        self.functions: list[Function] = []
        self.exported: list[str] = []
        self.library = [
            function
            for function in LIBRARY
            if function.convention in self.conventions
            and (not needs_scratch_registers(function) or self.keeps_registers(through_plt=True))
        ]
        self.lines = [PRELUDE]

    def keeps_registers(self, through_plt: bool) -> bool:
        return self.toolchain.calls_keep_registers and (self.toolchain.plt_keeps_registers or not through_plt)

    def scope(self, function: Function) -> Scope:
        callees = [*self.functions, *self.library]
        return Scope(self.random, self.toolchain, self.kinds, callees, function.parameters, function.throws)

    def signature(self, conventions: list[str]) -> Function:
        convention = self.random.choice(conventions)
        most = ARITIES[convention]
        arity = self.random.choice([1, self.random.randint(1, most), most - 1, most])
        throws = convention in ORDINARY and self.random.random() < 0.75
        function = Function(f"{MARK}{len(self.functions)}", convention, arity, throws)
        if needs_scratch_registers(function) and not self.keeps_registers(through_plt=False):
            return replace(function, convention="PLAIN", arity=1)
        return function

    def define(self, function: Function, body: str, attributes: str = "") -> None:
        linkage = self.random.choice(["static", "HIDDEN", "EXPORTED", "EXPORTED"])
        if needs_scratch_registers(function) and not self.keeps_registers(self.toolchain.form == "shared"):
            linkage = "static"
        if linkage == "EXPORTED" and function.convention != "REGCALL":  # which changes the symbol
            self.exported.append(function.name)
        parameters = ", ".join(f"u {name}" for name in function.parameters)
        head = f"{linkage} WHOLE {attributes} {function.convention} {function.result} {function.name}({parameters})"
        pointer = f"{function.convention} {function.result} (*volatile {function.name}_pointer)({parameters})"
        self.lines += [f"{head} {{\n  u x = a0;\n  {body}\n}}", f"static {pointer} = {function.name};"]
        self.functions.append(replace(function, has_pointer=True))

    def add(self, kind: Callable[[Scope], str], conventions: list[str]) -> None:
        function = self.signature(conventions)
        if function.result == "void":
            body = f"if (x % 4) trace += {mix(function.parameters)};"
            self.define(function, body, '__attribute__((target("general-regs-only")))')
        else:
            self.define(function, f"{kind(self.scope(function))}\n  return x;")

    def add_forwarder(self) -> None:
        """Hands its arguments on without touching them, so that nothing in it shows their registers to be live."""
        callees = [one for one in self.functions + self.library if one.result != "void"]
        (callee,) = self.random.choices(callees, [one.arity for one in callees])
        function = replace(callee, name=f"{MARK}{len(self.functions)}")
        scope = self.scope(function)
        start = self.random.choice(["", arithmetic(scope), f"if ({scope.condition()}) return x;"])
        made = f"{scope.target(callee)}({', '.join(['x', *function.parameters[1:]])})"
        # With twelve arguments, no register is left for the target of a jump.
        is_jump = callee.convention in ORDINARY and callee.arity < 12 and self.random.random() < 0.5
        self.define(function, f"{start} MUSTTAIL return {made};" if is_jump else f"{start} return {made} + 1;")

    def add_leaves(self) -> None:
        """Two functions for tables of pointers. Their alignment leaves room for a tag."""
        alignment = self.random.choice([2, 16, 128])
        for n, result in enumerate(["x * 3 + 1", "x % 3 ? x + 5 : x / 3"]):
            function = Function(f"{MARK}leaf{n}", "PLAIN", 1)
            self.define(function, f"return {result};", f"__attribute__((aligned({alignment})))")
        self.lines.append(f"static u (*volatile leaves[])(u) = {{{MARK}leaf0, {MARK}leaf1}};")
        self.lines.append(f"static inline u tag_bits(void) {{ return (u)leaves[untrained] % {alignment}; }}")

    def add_start(self) -> None:
        """Prints a checksum for each function, so that a wrong one shows where to look."""
        steps: list[str] = []
        for function in self.functions[2:]:
            scope = replace(self.scope(function), values=["i"])
            steps.append(f"WHOLE static u {MARK}step{len(steps)}(u i) {{ u x = i; {scope.call(function)} return x; }}")
        self.lines += steps
        if self.toolchain.is_cpp:
            attempt = (
                "try { sum += steps[n](i * 37); } catch (const Error &e) { sum += e.value; } catch (u v) { sum ^= v; }"
            )
        else:
            attempt = "sum += catch_error(steps[n], i * 37);"
        by_name = [] if self.toolchain.is_static else self.exported
        identities = ["tag_bits()", *(f'(dlsym(0, "{name}") == (void *){name}_pointer)' for name in by_name)]
        self.lines += [
            f"static u (*const steps[])(u) = {{{', '.join(f'{MARK}step{n}' for n in range(len(steps)))}}};",
            f"int {'start' if self.toolchain.form == 'shared' else 'main'}(int argc, char **argv) {{",
            "  untrained = argv[1][0] == '1';",
            f"  for (u n = 0, sum = 0; n < {len(steps)}; n++, sum = 0) {{",
            f"    for (u i = 0; i < 150; i++) {{ {attempt} sum *= 3; }}",
            '    printf("step %lu: %lx %lx\\n", n, sum, trace);',
            "  }",
            f'  printf("addresses: %lu\\n", {mix(identities)});',
            "  return 0;\n}",
        ]

    def write(self) -> str:
        is_cpp = self.toolchain.is_cpp
        if is_cpp:
            self.lines += [ERRORS, SHAPES * (virtual_call in self.kinds), 'extern "C" {']
        error = self.scope(LIBRARY[0]).throw("value")
        self.lines.append(f"WHOLE __attribute__((cold, noreturn)) static void reject(u value) {{ {error} }}")
        self.lines.append("WHOLE static u checked(u x) { if (x % (untrained ? 5 : 61) == 2) reject(x); return x + 1; }")
        self.add_leaves()
        self.add(leaf, self.conventions[-1:])
        self.add_forwarder()
        self.add(self.random.choice([general, guarded]), self.conventions)
        kinds = [general] * 2 + [interpreter] * 5 + [catches_jump] * self.toolchain.has_builtin_setjmp
        for kind in self.random.choices(kinds, k=2):
            self.add(kind, self.conventions if kind is general else ["PLAIN"])
        self.add_start()
        return "\n".join([*self.lines, "}" * is_cpp, ""])
