#!/usr/bin/env python3
"""Optimizes real programs with hotcold and with BOLT 22, and races the results. Needs root and Debian 12.

    bench/programs/workloads.py [--alone] [--rounds N] [--without LEVERS] [WORKLOAD...]

Each workload trains on one input and is measured on another. A variant stands in for its original
through a bind mount in a private namespace. $WORKLOADS is the folder to build in, $HOTCOLD the executable.
"""

import argparse
import contextlib
import json
import os
import random
import shlex
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
INPUTS = HERE / "inputs"
WORK = Path(os.environ.get("WORKLOADS", "/var/tmp/hotcold-workloads"))
HOTCOLD = os.environ.get("HOTCOLD", str(HERE.parents[1] / "target/release/hotcold"))
PACKAGES = """bolt-22 libbolt-22-dev clang-22 lld-22 llvm-22-dev libclang-22-dev libpolly-22-dev g++
    libzstd-dev zlib1g-dev libxml2-dev libedit-dev libffi-dev libz3-dev libexpat1-dev python3.11
    libpython3.11-dev postgresql-15 sqlite3 libsqlite3-dev linux-perf time"""
POSTGRES = "/usr/lib/postgresql/15/bin"
BOLT_LAYOUT = "-reorder-blocks=ext-tsp -split-functions -split-all-cold -split-eh"


class Workload(NamedTuple):
    target: str
    # {text} is the stem of the phase's prepared inputs, {source} that of its sources.
    command: str

    def is_stock(self) -> bool:
        """Stripped and without relocations, as Debian ships it."""
        return self.target.startswith("/usr/")


PYTHON = "PYTHONHASHSEED=0 PYTHONHOME=/usr {} -S {{source}}.py"
WORKLOADS = {
    "clang": Workload(
        f"{WORK}/cc1",
        "./cc1 -triple x86_64-pc-linux-gnu -O2 -std=c++17 -fgnuc-version=4.2.1 -fcxx-exceptions "
        "-fexceptions -disable-free -w -emit-obj -o - {text}.clang.ii",
    ),
    "python": Workload(f"{WORK}/python", PYTHON.format("./python")),
    "sqlite": Workload(f"{WORK}/sqlite", "for i in 1 2 3 4; do ./sqlite < {text}.sql; done"),
    "stock-gcc": Workload("/usr/lib/gcc/x86_64-linux-gnu/12/cc1plus", "g++-12 -O2 -std=c++17 -w -S -o - {text}.gcc.ii"),
    "stock-python": Workload("/usr/bin/python3.11", PYTHON.format("/usr/bin/python3.11")),
    "stock-postgres": Workload(
        f"{POSTGRES}/postgres",
        "cp -a pg/fresh pg/$$; trap 'rm -rf pg/$$' EXIT; "
        f"setpriv --reuid postgres {POSTGRES}/postgres --single -F -D pg/$$ postgres < {{text}}.sql",
    ),
    "stock-libsqlite": Workload(
        "/usr/lib/x86_64-linux-gnu/libsqlite3.so.0.8.6", "for i in 1 2 3 4; do /usr/bin/sqlite3 < {text}.sql; done"
    ),
    "stock-libllvm": Workload("/usr/lib/x86_64-linux-gnu/libLLVM.so.22.1", "clang-22 -O2 -w -c -o - {text}.bc"),
}


def shell(command: str) -> bytes:
    return subprocess.run(command, shell=True, check=True, cwd=WORK, capture_output=True).stdout


def prepare() -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    packages = " ".join(PACKAGES.split())
    shell(f"dpkg -s {packages} || (apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y {packages})")
    inputs = shlex.quote(str(INPUTS))
    if not (WORK / "pg/fresh").exists():
        llvm = "/usr/lib/llvm-22/lib"
        shell(
            f"clang++-22 -O2 -w $(llvm-config-22 --cxxflags) {inputs}/cc1.cpp -o cc1 -fuse-ld=lld "
            f"-Wl,-S,--gc-sections,--emit-relocs,--start-group {llvm}/libclang[A-Z]*.a {llvm}/libPolly*.a "
            "$(llvm-config-22 --link-static --ldflags --libs all) -Wl,--end-group -lz -lzstd -lxml2 -lz3 -ledit -lffi"
        )
        shell(
            f"gcc -O2 -no-pie -I/usr/include/python3.11 {inputs}/python.c -o python -Wl,-E,--emit-relocs "
            "-l:libpython3.11.a -lexpat -lz -lm"
        )
        shell(f"gcc -O2 {inputs}/sqlite.c -o sqlite -Wl,--emit-relocs -l:libsqlite3.a -lm")
        shell(f"install -d -o postgres pg && setpriv --reuid postgres {POSTGRES}/initdb -D pg/fresh")
    for phase in ("train", "measure"):
        if not (WORK / f"inputs-{phase}.sql").exists():
            source, text = f"{inputs}/{phase}.cpp", f"inputs-{phase}"
            shell(f"clang++-22 -std=c++17 -E {source} -o {text}.clang.ii")
            shell(f"clang++-22 -std=c++17 -O2 -w -Xclang -disable-llvm-passes -emit-llvm -c {source} -o {text}.bc")
            shell(f"g++-12 -std=c++17 -E {source} -o {text}.gcc.ii")
            shell(f"python3 {inputs}/queries.py {phase} > {text}.sql")


def command_for(workload: Workload, phase: str, variant: str | None = None) -> str:
    command = workload.command.format(text=f"inputs-{phase}", source=shlex.quote(str(INPUTS / phase)))
    mount = f"mount --bind {variant} {workload.target}; " if variant else ""
    return f"unshare --mount sh -ec {shlex.quote(mount + command)}"


def seconds(command: str) -> float:
    start = time.perf_counter()
    shell(command)
    return round(time.perf_counter() - start, 2)


def optimize(tool: str, name: str, options: str) -> dict[str, float]:
    """Makes NAME.TOOL, and returns each step's time and the tool's peak memory."""
    workload, output, profile = WORKLOADS[name], f"{name}.{tool}", f"{WORK}/{name}.{tool}.profile"
    target, figures = workload.target, {"plain_train_s": seconds(command_for(workload, "train"))}

    def step(label: str, command: str) -> None:
        figures[f"{label}_s"] = seconds(f"/usr/bin/time -f %M -o peak {command} > summary")
        figures[f"{label}_mib"] = int((WORK / "peak").read_text().split()[-1]) // 1024

    shell(f"rm -f {profile}")
    if tool == "hotcold":
        step("instrument", f"{HOTCOLD} instrument {target} --profile {profile} -o counting")
        Path(profile).chmod(0o666)  # PostgreSQL trains as its own user
        figures["train_s"] = seconds(command_for(workload, "train", "counting"))
        step("rewrite", f"{HOTCOLD} rewrite {target} --profile {profile} -o {output} --json {options}")
        summary = json.loads((WORK / "summary").read_text())
        figures["executed_share"] = round(summary["executed_share"], 4)
        figures["bouncing_share"] = round(summary["calls"]["bouncing"] / summary["calls"]["total"], 4)
    elif workload.is_stock():  # BOLT cannot instrument these, so it gets samples
        figures["train_s"] = seconds(
            f"perf record -o perf.data -e cpu-clock:u -F 20000 {command_for(workload, 'train')}"
        )
        step("convert", f"perf2bolt-22 {target} --allow-stripped --basic-events -p perf.data -o {profile}")
        step("rewrite", f"llvm-bolt-22 {target} --allow-stripped -data {profile} -o {output} {BOLT_LAYOUT}")
    else:
        step("instrument", f"llvm-bolt-22 {target} -instrument -instrumentation-file={profile} -o counting")
        figures["train_s"] = seconds(command_for(workload, "train", "counting"))
        flags = f"{BOLT_LAYOUT} -reorder-functions=cdsort -icf=safe"
        step("rewrite", f"llvm-bolt-22 {target} -data {profile} -o {output} {flags}")
    shell("rm -f counting")
    return figures


def run_together(commands: list[str]) -> list[tuple[float, bytes | None]]:
    """Processor time and output of each command. They share one core, and so one share of noise."""
    pinned = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), "sh", "-c"]
    results: list[tuple[float, bytes | None]] = []
    with contextlib.ExitStack() as files:
        outputs = [files.enter_context(tempfile.TemporaryFile()) for _ in commands]
        children = [
            subprocess.Popen([*pinned, command], cwd=WORK, stdout=output, stderr=subprocess.DEVNULL)
            for command, output in zip(commands, outputs)
        ]
        for child, output in zip(children, outputs):
            _, status, usage = os.wait4(child.pid, 0)
            output.seek(0)
            results.append((usage.ru_utime + usage.ru_stime, None if status else output.read()))
    return results


def race(name: str, tools: list[str], rounds: int, alone: bool) -> dict[str, list[float] | str]:
    """Each tool's quartiles of speed-up, over rounds in shuffled order."""
    workload = WORKLOADS[name]
    # All run from fresh copies, since the way a file entered the page cache can change its speed.
    for tool, source in [("original", workload.target), *((tool, f"{name}.{tool}") for tool in tools)]:
        shell(f"rm -f racer-{tool} && cp {source} racer-{tool} && chmod 755 racer-{tool}")
    expected = shell(command_for(workload, "measure"))
    times: dict[str, list[float]] = {tool: [] for tool in ["original", *tools]}
    for _ in range(rounds):
        order = random.sample(list(times), len(times))
        commands = [command_for(workload, "measure", f"racer-{tool}") for tool in order]
        results = [run_together([command])[0] for command in commands] if alone else run_together(commands)
        for tool, (took, output) in zip(order, results):
            times[tool].append(took)
            if output != expected:
                del times[tool]
    shell("rm racer-*")
    ratios = {tool: [before / after for before, after in zip(times["original"], times[tool])] for tool in times}
    quartiles = {tool: [round(ratio, 3) for ratio in statistics.quantiles(ratios[tool])] for tool in ratios}
    return {tool: quartiles.get(tool, "failed or printed something else") for tool in tools}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--alone", action="store_true", help="one run at a time: no shared caches, far more noise")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--without", help="hotcold's levers to turn off")
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")
    options = f"--without {shlex.quote(arguments.without)}" if arguments.without else ""
    try:
        prepare()
        for name in arguments.workloads or WORKLOADS:
            costs = {tool: optimize(tool, name, options) for tool in ("hotcold", "bolt")}
            for tool, speedup in race(name, list(costs), arguments.rounds, arguments.alone).items():
                print(json.dumps({"workload": name, "tool": tool, "speedup": speedup, **costs[tool]}), flush=True)
    except subprocess.CalledProcessError as failure:
        parser.exit(1, f"{failure.cmd}\n{failure.stderr.decode(errors='replace')[-1000:]}\n")


if __name__ == "__main__":
    main()
