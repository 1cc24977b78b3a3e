"""What the benchmarks and the long checks share: the built binaries, running commands, timing them, and tables.

`bench/run` puts this folder on Python's path.
"""

import argparse
import os
import shlex
import statistics
import subprocess
import tempfile
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent


def built(variable: str, default: Path) -> str:
    """The file that the environment's `variable` names, by a path that holds in any folder."""
    name = os.environ.get(variable, str(default))
    return os.path.abspath(name) if "/" in name else name


HOTCOLD = built("HOTCOLD", ROOT / "target/release/hotcold")
JIT = built("HOTCOLD_JIT", Path(HOTCOLD).with_name("hotcold-jit"))
PLUGIN = built("PLUGIN", Path(HOTCOLD).with_name("libhotcold_llvm.so"))
STRESS = ["--all-functions", "--split-strategy", "all"]
# A function that fails the checker is left alone and hotcold goes on, so only these words show the fault.
FAILED_CHECK = "failed its check"

# A string is a script for `sh`.
Command = str | Sequence[str | Path]
# What to add to this process's environment.
Variables = Mapping[str, str] | None


class Failed(Exception):
    pass


def words(command: Command) -> list[str]:
    return ["sh", "-c", command] if isinstance(command, str) else [str(word) for word in command]


def first_on_path(folder: Path) -> dict[str, str]:
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


def attempt(
    command: Command, cwd: Path | None = None, seconds: float | None = None, variables: Variables = None
) -> subprocess.CompletedProcess[str]:
    """Runs a command that may fail."""
    return subprocess.run(
        words(command),
        check=False,
        cwd=cwd,
        env={**os.environ, **(variables or {})},
        timeout=seconds,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )


def complete(
    command: Command, cwd: Path | None = None, seconds: float | None = None, variables: Variables = None
) -> subprocess.CompletedProcess[str]:
    """Runs a command that must succeed."""
    done = attempt(command, cwd, seconds, variables)
    name = command if isinstance(command, str) else command[0]
    if done.returncode:
        raise Failed(f"exit {done.returncode} from {name}: {(done.stderr or done.stdout).strip()[-600:]}")
    for said in (done.stderr, done.stdout):
        if (at := said.find(FAILED_CHECK)) >= 0:
            raise Failed(f"{name} said: {said[max(at - 150, 0) : at + 300].strip()}")
    return done


def run(command: Command, cwd: Path | None = None, seconds: float | None = None, variables: Variables = None) -> str:
    """The output of a command that must succeed."""
    return complete(command, cwd, seconds, variables).stdout


def elapsed(command: Command, cwd: Path | None = None, variables: Variables = None) -> float:
    """The seconds that a command takes. Its output is discarded."""
    script = command if isinstance(command, str) else shlex.join(words(command))
    start = time.perf_counter()
    complete(f"exec > /dev/null; {script}", cwd, variables=variables)
    return time.perf_counter() - start


class Cost(NamedTuple):
    seconds: float
    peak_mib: int


def cost(command: str, cwd: Path | None = None, variables: Variables = None) -> Cost:
    """The time and the peak memory of one simple command."""
    with tempfile.NamedTemporaryFile("r") as peak:
        seconds = elapsed(f"/usr/bin/time -f %M -o {shlex.quote(peak.name)} {command}", cwd, variables)
        return Cost(seconds, int(peak.read()) // 1024)


class Spread(NamedTuple):
    least: float
    median: float
    most: float

    def show(self, form: str, unit: str) -> str:
        return f"{self.median:{form}}{unit} ({self.least:{form}} to {self.most:{form}})"


def spread(values: Iterable[float]) -> Spread:
    ordered = sorted(values)
    return Spread(ordered[0], statistics.median(ordered), ordered[-1])


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Markdown, with a label and then figures in each row."""
    rule = ["---", *["---:"] * (len(heads) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [heads, rule, *rows])


def argument_parser(documentation: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=documentation, formatter_class=argparse.RawDescriptionHelpFormatter)


def chosen(parser: argparse.ArgumentParser, given: Sequence[str], known: Collection[str]) -> list[str]:
    """The names given on the command line, or all if there are none."""
    if unknown := [name for name in given if name not in known]:
        parser.error(f"{', '.join(unknown)}: not one of {', '.join(known)}")
    return list(given or known)
