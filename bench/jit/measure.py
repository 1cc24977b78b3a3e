"""Times hotcold-jit beside lli-22. Run it in the folder where `bench/run jit-prepare` ran."""

import argparse
import contextlib
import ctypes
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from harness import JIT, ROOT, Failed, argument_parser, attempt, chosen, table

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
TITLES = {
    "lua_switch": "Lua, `switch`",
    "lua": "Lua",
    "sqlite": "SQLite",
    "json": "nlohmann/json",
    "gtest": "GoogleTest",
    "regex": "regex-syntax",
}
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


def wasted_share(program: list[str], record: str) -> float:
    """The share of all compile time that one run gives to guesses which are never called."""
    run([JIT, "--trace", "out/trace.json", *program])
    events = json.loads(Path("out/trace.json").read_text())["traceEvents"]
    jobs = [event for event in events if event.get("cat") in ("demand", "guess")]
    called = set(Path(record).read_text().splitlines())
    return float(sum(job["dur"] for job in jobs if job["name"] not in called) / sum(job["dur"] for job in jobs))


def start_up(name: str, options: argparse.Namespace) -> dict[str, str]:
    """Start to exit, with the commands taking turns. Each must print what the native build does."""
    program = [f"out/{name}.bc", *SHORT[name]]
    expected = run([f"out/{name}.native", *SHORT[name]])[1].stdout
    record = f"out/{name}.record"
    run([JIT, "--record", record, *program])
    peers = list(PEERS) if options.all_peers else ["lli mcjit" if name in LONG else "lli per-module lazy"]
    plan = {label: (PEERS[label], options.peer_runs) for label in peers}
    plan |= {f"`{mode}`": ([JIT, "--speculate", mode], options.runs) for mode in MODES}
    plan["`--replay`"] = [JIT, "--replay", record], options.runs
    plan["second run"] = [JIT], options.runs
    plan["`--no-quick-tier`"] = [JIT, "--no-quick-tier"], options.peer_runs
    if options.beside:
        plan["the other build"] = [options.beside], options.runs

    times: dict[str, list[float]] = {label: [] for label in plan}
    for turn in range(max(options.runs, options.peer_runs)):
        for label, (command, wanted) in plan.items():
            if turn >= wanted or label not in times:
                continue
            with tempfile.TemporaryDirectory() as cache:
                for _ in range(2 if label == "second run" else 1):
                    seconds, result = run([*command, *program], cache=cache)
            if result.returncode == 0 and result.stdout == expected:
                times[label].append(1000 * seconds)
            elif label in PEERS:
                del times[label]
            else:
                raise Failed(f"{name}, {label}: wrong result\n{result.stderr}")

    medians = {label: statistics.median(values) for label, values in times.items()}
    best_peer, ranked = min(medians.pop(label) for label in peers if label in medians), medians["`ranked`"]
    stats = dict(line.split(":") for line in run([JIT, "--stats", *program])[1].stderr.splitlines())
    return {
        "best `lli`": f"{best_peer:,.0f}",
        **{label: f"{median:,.0f}" for label, median in medians.items()},
        "`ranked`, fastest and slowest": f"{min(times['`ranked`']):.0f}, {max(times['`ranked`']):.0f}",
        "`ranked` against best `lli`": f"{best_peer / ranked:.1f}x",
        "`ranked` against `none`": f"{medians['`none`'] / ranked:.2f}x",
        "`ranked` behind `--replay`": f"{ranked / medians['`--replay`'] - 1:+.0%}",
        "second run against first": f"{ranked / medians['second run']:.0f}x",
        **{key: f"{float(stats[key].strip(' %')):.0f}%" for key in ("precision", "recall")},
        "compile time on wrong guesses": f"{wasted_share(program, record):.0%}",
    }


def long_runs(name: str, rounds: int) -> list[list[str]]:
    """The script many times in one process: called again and again, and for Lua in one call."""
    script = INPUTS / LONG[name]
    expected = run([f"out/{name}.native", str(script)])[1].stdout * rounds
    rows = [compare_rounds(TITLES[name], [f"out/{name}.repeat.bc", str(script)], rounds, expected)]
    if script.suffix == ".lua":
        looped = Path("out/looped.lua")
        looped.write_text(
            f"for _ = 1, {rounds} do local start = os.clock()\n{script.read_text()}\n"
            "io.stderr:write(os.clock() - start, '\\n') end"
        )
        title = f"{TITLES[name]}, all rounds in one call"
        rows.append(compare_rounds(title, [f"out/{name}.bc", str(looped)], rounds, expected))
    return rows


def compare_rounds(title: str, program: list[str], rounds: int, expected: str) -> list[str]:
    """The program prints each round's seconds on standard error. The last quarter of the rounds counts."""
    late: list[list[float]] = [[], []]
    for side, command in [*enumerate([EAGER, [JIT]])] * LONG_RUNS:
        result = run([*command, *program], rounds)[1]
        if result.stdout != expected:
            raise Failed(f"{title}, {command[0]}: wrong result\n{result.stderr}")
        late[side] += (1000 * float(line) for line in result.stderr.splitlines()[rounds * 3 // 4 :])
    eager, ours = map(statistics.median, late)
    return [title, f"{eager:.1f}", f"{ours:.1f}", f"{ours / eager - 1:+.1%}"]


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("kind", choices=["short", "long", "both"])
    parser.add_argument("programs", nargs="*", help="default: all")
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--peer-runs", type=int, default=1, help="for the slow commands")
    parser.add_argument("--all-peers", action="store_true", help="try every mode of lli, and not only the fastest")
    parser.add_argument("--beside", metavar="JIT", help="another build, to time with its default options")
    parser.add_argument("--rounds", type=int, default=100, help="of a long run")
    options = parser.parse_args()
    adopt_orphans()
    names = chosen(parser, options.programs, LONG if options.kind == "long" else SHORT)
    began, foreign = time.perf_counter(), foreign_seconds()
    if options.kind != "long":
        columns = [start_up(name, options) for name in names]
        rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
        print(table(["", *(TITLES[name] for name in names)], rows), end="\n\n", flush=True)
    if options.kind != "short":
        rows = [row for name in names if name in LONG for row in long_runs(name, options.rounds)]
        print(table(["", "eager `lli`", "`hotcold-jit`", "difference"], rows), end="\n\n")
    load = (foreign_seconds() - foreign) / (time.perf_counter() - began)
    print(f"other load: {load:.2f} cores" + (", too much to trust" if load > 0.05 else ""))
