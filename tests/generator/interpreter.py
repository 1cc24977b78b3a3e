"""Writes the body of a function that dispatches by computed gotos.

To copy the table, hotcold needs registers at the jump. So the index or the label is read once more, mostly in a single
place that an analysis of liveness can overlook, and is dead on all other paths.
"""

from dataclasses import replace

from .statements import Scope, throw
from .toolchain import GCC


def choose_places(scope: Scope) -> list[str]:
    has_unusual_callee = any(callee.convention != "PLAIN" for callee in scope.callees)
    weights = {
        "handler": 1,
        "result": 1,
        "callee": 6 if has_unusual_callee else 1,
        "cold part": 6 if scope.toolchain.compiler == GCC else 1,
        "landing pad": 6 if scope.toolchain.is_cpp else 0,
    }
    return scope.random.choices(list(weights), list(weights.values()), k=scope.random.choice([1, 1, 1, 1, 2]))


def table_and_dispatch(scope: Scope, count: int) -> tuple[str, str]:
    labels = [f"&&op{n}" for n in range(count)]
    if scope.random.random() < 0.3 and scope.toolchain.can_subtract_labels:
        distances = ", ".join(f"(int)((char *){label} - (char *)&&op0)" for label in labels)
        return f"static const int table[] = {{{distances}}};", "goto *(label = (char *)&&op0 + table[op = *pc++]);"
    return f"static const void *const table[] = {{{', '.join(labels)}}};", "goto *(label = table[op = *pc++]);"


def interpreter(scope: Scope) -> str:
    random, places = scope.random, choose_places(scope)
    kept = random.choice(["op"] * 5 + ["(u)(label == &&op1)"])

    def read_in(place: str) -> str:
        return kept if place in places else "x"

    # Opcode 0 ends a run. The last is an error, which training never meets.
    error = random.randint(3, 5)
    trained = [random.randint(1, 2) for _ in range(5)]
    untrained = [error, *(random.randrange(1, error) for _ in range(4))]
    rows = ", ".join(f"{{{', '.join(map(str, row))}, 0}}" for row in (trained, untrained))
    table, dispatch = table_and_dispatch(scope, error + 1)
    catches = "landing pad" in places or (scope.toolchain.is_cpp and random.random() < 0.2)
    inner = replace(scope, may_throw=scope.may_throw or catches, depth=2)

    def work() -> str:
        if "landing pad" in places:
            return "x = checked(x);"
        if "callee" in places:
            return inner.call(inner.callee(), kept)
        return random.choice([f"x += {read_in('handler')};", inner.call(inner.callee()), throw(inner), ""])

    after = random.choice([dispatch, "return x;"])
    lines = [dispatch, *(f"op{n}: {{ {work()} x = x * {2 * n + 3} + {n}; }} {after}" for n in range(1, error))]
    if inner.may_throw and random.random() < 0.8:
        lines.append(f"op{error}: reject({read_in('cold part')});")
    else:
        lines.append(f"op{error}: return complain({read_in('cold part')}) + 1;")
    lines.append(f"op0: return x + {read_in('result')};")
    if catches:
        lines = ["try {", *lines, f"}} {scope.handlers(read_in('landing pad'))}"]
    code = f"static const unsigned char code[2][6] = {{{rows}}};"
    start = "const unsigned char *pc = code[untrained] + x % 6; const void *label; u op;"
    return "\n  ".join([table, code, start, *lines])
