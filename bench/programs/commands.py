"""Times each command, the plugin and the JIT on a tiny, a usual and a ten-times input, and prints a table.

Needs `cargo build --release --workspace`, gcc, perl and clang-22. $HOTCOLD names the executable.
"""

import shlex
import statistics
import tempfile
from pathlib import Path

from harness import HOTCOLD, PLUGIN, argument_parser, cost, first_on_path, run, table

BUILT = first_on_path(Path(HOTCOLD).parent)
RUNS = 3

# Each step may use what those before it made. $FILE is the input, and $WORK the command that trains it.
STEPS = {
    "The training command alone": "$WORK",
    "`optimize FILE`": "hotcold optimize $FILE -o out -- $WORK",
    "`optimize -o DIR`": "hotcold optimize -o fast -- $WORK",
    "`run`": "hotcold run fast -- $WORK",
    "`record`": "hotcold record $FILE --profile sampled -- $WORK",
    "`instrument`": "hotcold instrument $FILE -o counting --profile blank",
    "`rewrite`": "hotcold rewrite $FILE --profile out.profile -o out",
    "`rewrite`, from samples": "hotcold rewrite $FILE --profile sampled -o other",
    "`rewrite --profile-of`": "hotcold rewrite next --profile out.profile --profile-of $FILE -o other",
    "`convert`": "hotcold convert $FILE --profile out.profile -o out.fdata",
    "`llvm-bolt -data`": "hotcold llvm-bolt $FILE -data out.fdata -split-functions -o other",
    "`merge` of ten": "hotcold merge -o merged" + " out.profile" * 10,
    "`check`": "hotcold check $FILE out",
    "`report --html`": "hotcold report $FILE out --html page.html",
}
COMPILER_STEPS = {
    "`opt-22` with no pass": "opt-22 -passes=verify made.bc -o other",
    "The same with the plugin's": f"opt-22 -load-pass-plugin={shlex.quote(PLUGIN)} "
    "-passes=hotcold-partial-inline,hotcold-split made.bc -o other",
    "`hotcold-jit`, less its compiler's memory": "hotcold-jit --no-cache made.bc",
    "`lli-22`, lazy": "lli-22 --jit-kind=orc-lazy made.bc",
}


def cell(command: str, folder: Path) -> str:
    seconds, peaks = zip(*(cost(command, folder, BUILT) for _ in range(RUNS)))
    return f"{1000 * statistics.median(seconds):,.0f} ms, {peaks[-1]} MiB"


def program(functions: int) -> str:
    """C in which each function has a guard, an error path and a loop. One in ten runs."""
    lines = ["#include <stdio.h>", "#include <stdlib.h>", "volatile unsigned sum = 1;"]
    lines += [
        f"__attribute__((noinline)) unsigned f{n}(unsigned x) {{ if (x % 7 == {n % 7}) return x; "
        f'if (x == {n}u << 12) {{ fprintf(stderr, "%u %u", x, sum * {n}); abort(); }} '
        f"for (int i = 0; i < x % 64; i++) sum += i * {n} >> 3; return sum | 1; }}"
        for n in range(functions)
    ]
    calls = " ".join(f"sum += f{n}(sum | 1);" for n in range(0, functions, 10))
    return "\n".join([*lines, f"int main() {{ for (int n = 0; n < 100; n++) {{ {calls} }} }}", ""])


def column(functions: int, file: str, work: str) -> list[str]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "made.c").write_text(program(functions))
        (folder / "small.c").write_text(program(100).replace("n < 100;", "n < 20000;"))
        run("clang-22 -O1 -emit-llvm -c made.c && gcc -O1 small.c -o small", folder)
        # Another build, as far as a profile can tell.
        run(f"cp {file} next && echo >> next", folder)
        steps = [step.replace("$FILE", file).replace("$WORK", work) for step in STEPS.values()]
        return [cell(step, folder) for step in [*steps, *COMPILER_STEPS.values()]]


def main() -> None:
    argument_parser(__doc__).parse_args()
    columns = [
        column(10, "./small", "./small"),
        column(1_000, "/usr/bin/perl", "perl -MPod::Text -e 'Pod::Text->filter($INC{q(Pod/Text.pm)}) for 1..20'"),
        column(10_000, run("gcc -print-prog-name=cc1").strip(), "gcc -O2 -S -o /dev/null small.c"),
    ]
    print(table(["", "Tiny", "Usual", "Ten times"], zip([*STEPS, *COMPILER_STEPS], *columns)))
