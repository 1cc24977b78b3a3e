"""Times hotcold-jit beside lli-22. Run it in the folder where `bench/run jit-prepare` ran."""

import contextlib
import ctypes
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from harness import JIT, ROOT, argument_parser, attempt, chosen, spread

INPUTS = ROOT / "bench" / "compiler"

SHORT = {
    "lua_switch": [str(INPUTS / "short.lua")],
    "lua": [str(INPUTS / "short.lua")],
    "sqlite": [str(INPUTS / "short.sql")],
    "json": [],
    "gtest": ["--gtest_print_time=0"],
    "regex": [],
}
LONG = {"lua_switch": "work.lua", "lua": "work.lua", "sqlite": "work.sql"}
LONG_RUNS = 3
EAGER = ["lli-22", "--jit-kind=orc"]
LAZY = ["lli-22", "--jit-kind=orc-lazy"]
PEERS = {
    "lli eager": EAGER,
    "lli mcjit": ["lli-22", "--jit-kind=mcjit"],
    "lli lazy": LAZY,
    "lli lazy, 2 threads": [*LAZY, "--compile-threads=2"],
    "lli per-module lazy": [*LAZY, "--per-module-lazy"],
}
MODES = ["none", "all", "block-frequency", "sequence", "ranked"]


def run(command: list[str], rounds: int = 1, cache: str = "") -> tuple[float, subprocess.CompletedProcess[str]]:
    """The JIT starts with an empty cache, unless the folder of one is given."""
    with tempfile.TemporaryDirectory() as empty:
        environment = {
            "ROUNDS": str(rounds),
            "LLVM_DISABLE_SYMBOLIZATION": "1",
            "XDG_CACHE_HOME": cache or empty,
        }
        start = time.perf_counter()
        result = attempt(command, variables=environment)
        seconds = time.perf_counter() - start
        await_compilers()
        return seconds, result


def foreign_seconds() -> float:
    """The processor time that has gone to other processes, or to other guests of the host."""
    ticks = [int(field) for field in Path("/proc/stat").read_text().split()[1:9]]
    busy = (sum(ticks) - ticks[3] - ticks[4]) / os.sysconf("SC_CLK_TCK")
    return busy - sum(os.times()[:4])


def adopt_orphans() -> None:
    """Makes the JIT's compilers children of this process, so that their time counts as its own."""
    set_child_subreaper = 36
    ctypes.CDLL(None).prctl(set_child_subreaper, 1, 0, 0, 0)


def await_compilers() -> None:
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()


def milliseconds(seconds: list[float]) -> str:
    return f"{spread(1000 * each for each in seconds).show('.1f', ' ms')}, n={len(seconds)}"


def start_up(name: str, runs: int, peer_runs: int, best_peer: bool) -> None:
    """Start to exit, with the commands taking turns. Each must print what the native build does."""
    program = [f"out/{name}.bc", *SHORT[name]]
    expected = run([f"out/{name}.native", *SHORT[name]])[1].stdout
    record = f"out/{name}.record"
    run([JIT, "--record", record, *program])
    best = "lli mcjit" if name in LONG else "lli per-module lazy"
    plan = {label: (command, peer_runs) for label, command in PEERS.items() if label == best or not best_peer}
    plan |= {mode: ([JIT, "--speculate", mode], runs) for mode in MODES}
    plan["replay"] = [JIT, "--replay", record], runs
    plan["second run"] = [JIT], runs
    plan["ranked, no quick tier"] = [JIT, "--no-quick-tier"], peer_runs

    times: dict[str, list[float]] = {label: [] for label in plan}
    for turn in range(max(runs, peer_runs)):
        for label, (command, wanted) in plan.items():
            if turn >= wanted or label not in times:
                continue
            with tempfile.TemporaryDirectory() as cache:
                for _ in range(2 if label == "second run" else 1):
                    seconds, result = run([*command, *program], cache=cache)
            if result.returncode == 0 and result.stdout == expected:
                times[label].append(seconds)
            elif label in PEERS:
                del times[label]
            else:
                raise SystemExit(f"{name}, {label}: wrong result\n{result.stderr}")

    ranked = statistics.median(times["ranked"])
    print(name)
    for label in plan:
        if label not in times:
            print(f"  {label:22} fails")
        elif times[label]:
            ratio = statistics.median(times[label]) / ranked
            print(f"  {label:22} {ratio:6.2f}x {milliseconds(times[label])}")
    figures = run([JIT, "--stats", *program])[1].stderr
    print("  " + "; ".join(" ".join(line.split()) for line in figures.splitlines()))


def long_run(name: str, rounds: int) -> None:
    """The script many times in one process: called again and again, and for Lua in one call."""
    script = INPUTS / LONG[name]
    expected = run([f"out/{name}.native", str(script)])[1].stdout * rounds
    compare_rounds(name, [f"out/{name}.repeat.bc", str(script)], rounds, expected)
    if script.suffix == ".lua":
        looped = Path("out/looped.lua")
        looped.write_text(
            f"for _ = 1, {rounds} do local start = os.clock()\n{script.read_text()}\n"
            "io.stderr:write(os.clock() - start, '\\n') end"
        )
        compare_rounds(f"{name}, in one call", [f"out/{name}.bc", str(looped)], rounds, expected)


def compare_rounds(name: str, program: list[str], rounds: int, expected: str) -> None:
    """The program prints each round's seconds on standard error."""
    commands = {"lli eager": EAGER, "ranked": [JIT]}
    totals: dict[str, list[float]] = {label: [] for label in commands}
    late: dict[str, list[float]] = {label: [] for label in commands}
    for label, command in [*commands.items()] * LONG_RUNS:
        total, result = run([*command, *program], rounds)
        if result.stdout != expected:
            raise SystemExit(f"{name}, {label}: wrong result\n{result.stderr}")
        totals[label].append(total)
        late[label] += map(float, result.stderr.splitlines()[rounds * 3 // 4 :])
    print(name)
    for label in commands:
        print(f"  {label:9} start to exit {milliseconds(totals[label])}")
        print(f"  {'':9} last quarter  {milliseconds(late[label])}")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("kind", choices=["short", "long"])
    parser.add_argument("programs", nargs="*", help="default: all")
    parser.add_argument("--runs", type=int, default=15)
    parser.add_argument("--peer-runs", type=int, default=3, help="for the slow commands")
    parser.add_argument("--best-peer", action="store_true", help="only the mode of lli that is fastest")
    parser.add_argument("--rounds", type=int, default=100, help="of a long run")
    options = parser.parse_args()
    adopt_orphans()
    known = SHORT if options.kind == "short" else LONG
    for name in chosen(parser, options.programs, known):
        began, foreign = time.perf_counter(), foreign_seconds()
        if options.kind == "short":
            start_up(name, options.runs, options.peer_runs, options.best_peer)
        else:
            long_run(name, options.rounds)
        load = (foreign_seconds() - foreign) / (time.perf_counter() - began)
        print(f"  other load: {load:.2f} cores" + (", too much to trust" if load > 0.05 else ""))
