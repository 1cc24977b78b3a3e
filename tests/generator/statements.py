"""Writes the statements of a function, in what C and C++ have in common where it can.

Each changes the local `x` or the global `trace`. All arithmetic is unsigned, every index is reduced to its range and
every call is a statement of its own, so nothing is undefined or unspecified. The global `untrained` is 0 in the
training run and 1 in the run that is compared, which so takes paths that the profile calls cold.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

from .toolchain import GCC, Toolchain


@dataclass(frozen=True)
class Function:
    name: str
    convention: str  # a macro of support.h
    arity: int
    throws: bool = False
    has_pointer: bool = False  # named NAME_pointer

    @property
    def result(self) -> str:
        """The compilers disagree on whether a function that saves all registers can return a value in one."""
        return "void" if self.convention == "NO_CALLER_SAVED" else "u"

    @property
    def interest(self) -> int:
        """How much more often than a plain function it is chosen as a callee."""
        return 1 + 2 * self.throws + 4 * (self.convention != "PLAIN")

    @property
    def parameters(self) -> list[str]:
        return [f"a{n}" for n in range(self.arity)]


@dataclass(frozen=True)
class Scope:
    """What a statement may use at some place."""

    random: Random
    toolchain: Toolchain
    kinds: list[Callable[["Scope"], str]]
    callees: list[Function]
    values: list[str]
    may_throw: bool
    depth: int = 0

    def value(self) -> str:
        return self.random.choice(["x", *self.values])

    def expression(self) -> str:
        number, shift = self.random.randrange(3, 200, 2), self.random.randrange(1, 9)
        value = self.value()
        return self.random.choice(
            [f"x * {number} + {value}", f"(x + {number}) ^ ({value} >> {shift})", f"x + {value} % {number}"]
        )

    def condition(self) -> str:
        return self.random.choice([f"x & {1 << self.random.randrange(6)}", f"x % 64 < {self.value()} % 61"])

    def rare_condition(self) -> str:
        return self.random.choice(["untrained && x % 5 == 1", "untrained && x % 5 == 2", "x % 29 == 3"])

    def block(self, most: int = 2) -> str:
        inner = replace(self, depth=self.depth + 1)
        kinds = self.kinds if self.depth < 2 else [arithmetic, call]
        return " ".join(self.random.choice(kinds)(inner) for _ in range(self.random.randint(1, most)))

    def target(self, callee: Function) -> str:
        return f"{callee.name}_pointer" if callee.has_pointer and self.random.random() < 0.5 else callee.name

    def call(self, callee: Function, first: str | None = None) -> str:
        arguments = [first or "x", *(f"{self.value()} + {n}" for n in range(1, callee.arity))]
        made = f"{self.target(callee)}({', '.join(arguments)})"
        return f"{made};" if callee.result == "void" else f"x += {made};"

    def callee(self) -> Function:
        allowed = [callee for callee in self.callees if self.may_throw or not callee.throws]
        return self.random.choices(allowed, [callee.interest for callee in allowed])[0]

    def throw(self, value: str) -> str:
        if not self.toolchain.is_cpp:
            return f"raise_error({value});"
        return self.random.choice([f"throw (u)({value});", f"throw Error{{{value}}};", f"throw Worse({value});"])

    def handlers(self, value: str) -> str:
        """The clauses after a try block. They catch everything, unless an exception may leave this place."""
        clauses = [
            f"catch (u thrown) {{ x = thrown + {value}; }}",
            f"catch (const Worse &) {{ trace += {value}; {'throw;' if self.may_throw else ''} }}",
            f"catch (const Error &error) {{ x = error.value ^ {value}; }}",
        ]
        chosen = [clause for clause in clauses if self.random.random() < 0.5]
        if not chosen or not self.may_throw:
            chosen.append(f"catch (...) {{ x = {value} + 1; }}")
        return " ".join(chosen)


def arithmetic(scope: Scope) -> str:
    return f"x = {scope.expression()};"


def call(scope: Scope) -> str:
    return scope.call(scope.callee())


def branch(scope: Scope) -> str:
    return f"if ({scope.condition()}) {{ {scope.block()} }} else {{ {scope.block(1)} }}"


def three_way_branch(scope: Scope) -> str:
    """One comparison, whose flags live on into a second block."""
    arms = [scope.block(1), arithmetic(scope)]
    return f"{{ u key = x % 8; if (key < 3) {{ {arms[0]} }} else if (key == 3) {{ {arms[1]} }} }}"


def loop(scope: Scope) -> str:
    return f"for (u turns = x % 4; turns; turns--) {{ {scope.block()} }}"


def switch(scope: Scope) -> str:
    count, key = scope.random.randint(5, 8), f"key{scope.depth}"
    inner = replace(scope, values=[*scope.values, key], depth=2)
    # With the last two, no comparison tells the table's length.
    limit, default = scope.random.choice([(count + 2, "x++"), (count, "__builtin_unreachable()"), (count, "")])
    cases = [f"case {n}: {inner.block(1)} {scope.random.choice(['break;'] * 4 + [''])}" for n in range(count)]
    cases[scope.random.randrange(count)] += f" x += complain({key}); break;" * scope.random.randrange(2)
    index = f"untrained ? x % {limit} : x % 16 ? 1 : x % 3"
    return f"{{ u {key} = {index}; switch ({key}) {{ {' '.join(cases)} break; default: {default}; }} }}"


def cold_path(scope: Scope) -> str:
    """GCC moves a block that calls a cold function to a part of its own."""
    return f"if ({scope.rare_condition()}) {{ x += complain({scope.value()}); {scope.block(1)} }}"


def throw(scope: Scope) -> str:
    return f"if ({scope.rare_condition()}) {scope.throw(scope.value())}" if scope.may_throw else call(scope)


def catch(scope: Scope) -> str:
    if not scope.toolchain.is_cpp:
        unary = [callee for callee in scope.callees if (callee.convention, callee.arity) == ("PLAIN", 1)]
        return f"x += catch_error({scope.random.choice(unary).name}, x);"
    inner = replace(scope, may_throw=True)
    return f"try {{ {call(inner)} {inner.block(1)} }} {scope.handlers(scope.value())}"


def cleanup(scope: Scope) -> str:
    risk = "x = checked(x);" if scope.may_throw else call(scope)
    return f"{{ u held __attribute__((cleanup(release))) = {scope.value()}; {risk} {scope.block(1)} }}"


def vector_register(scope: Scope) -> str:
    """Some conventions let a caller keep this in a register."""
    return f"{{ double kept = (int)(x % 256); {call(scope)} x += (long)(kept * (int)(x % 4)); }}"


def stack_array(scope: Scope) -> str:
    """Large frames are probed in a loop; over-aligned ones of varying size have unwind rules that are expressions."""
    length = scope.random.choice([4, 600, 5000])
    size = f"{length} + x % 2" if scope.toolchain.compiler == GCC and scope.random.random() < 0.4 else length
    array = f"volatile u slots[{size}] __attribute__((aligned({scope.random.choice([8, 64])})));"
    return f"{{ {array} u at = x % {length}; slots[at] = {scope.value()}; {call(scope)} x += slots[at]; }}"


def table_call(scope: Scope) -> str:
    """A call that is worth promoting, and whose usual target changes after training."""
    return f"x += leaves[(x % 16 == 0) ^ untrained]({scope.value()});"


def pointer_comparison(scope: Scope) -> str:
    return f"x += leaves[x % 2] == generated_leaf{scope.random.randrange(2)};"


def virtual_call(scope: Scope) -> str:
    if not scope.toolchain.is_cpp:
        return table_call(scope)
    shape = "shapes[x % 16 == 0 ? 2 : untrained]"
    return scope.random.choice(
        [
            f"x += {shape}->generated_method({scope.value()});",
            f"{{ Method method = methods[x % 2]; x += ({shape}->*method)(x); x += method == &Shape::generated_own; }}",
            f"x += first_slot({shape}) == first_slot(shapes[0]);",
        ]
    )


KINDS: list[Callable[[Scope], str]] = [
    branch,
    three_way_branch,
    loop,
    switch,
    cold_path,
    throw,
    catch,
    cleanup,
    vector_register,
    stack_array,
    table_call,
    pointer_comparison,
    virtual_call,
]
