"""Optimizes real programs with hotcold and with BOLT 22, and races the results. Needs root and Debian 12.

    bench/run workloads [--alone] [--rounds N] [--without LEVERS] [WORKLOAD...]

Each workload trains on one input, and `hotcold compare` measures it on another.
$WORKLOADS is the folder to build in, $HOTCOLD the executable.
"""

import json
import os
import shlex
import statistics
from pathlib import Path
from typing import Any, NamedTuple

from harness import HOTCOLD, Failed, argument_parser, attempt, chosen, cost, elapsed, run

HERE = Path(__file__).resolve().parent
INPUTS = HERE / "inputs"
WORK = Path(os.environ.get("WORKLOADS", "/var/tmp/hotcold-workloads"))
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


def shell(command: str) -> str:
    return run(command, WORK)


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


def script_for(workload: Workload, phase: str) -> str:
    return workload.command.format(text=f"inputs-{phase}", source=shlex.quote(str(INPUTS / phase)))


def command_for(workload: Workload, phase: str, variant: str | None = None) -> str:
    mount = f"mount --bind {variant} {workload.target}; " if variant else ""
    return f"unshare --mount sh -ec {shlex.quote(mount + script_for(workload, phase))}"


def seconds(command: str) -> float:
    return round(elapsed(command, WORK), 2)


def optimize(tool: str, name: str, options: str) -> dict[str, float]:
    """Makes NAME.TOOL, and returns each step's time and the tool's peak memory."""
    workload, output, profile = WORKLOADS[name], f"{name}.{tool}", f"{WORK}/{name}.{tool}.profile"
    target, figures = workload.target, {"plain_train_s": seconds(command_for(workload, "train"))}

    def step(label: str, command: str) -> None:
        taken = cost(f"{command} > summary", WORK)
        figures[f"{label}_s"], figures[f"{label}_mib"] = round(taken.seconds, 2), taken.peak_mib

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


def race(name: str, tools: list[str], rounds: int, alone: bool) -> dict[str, dict[str, object]]:
    """What `hotcold compare` finds of each tool's output, with all of them in one race."""
    workload = WORKLOADS[name]
    command = [HOTCOLD, "compare", workload.target, *(f"{name}.{tool}" for tool in tools), "--json"]
    command += ["--rounds", str(rounds), *([] if alone else ["--side-by-side"])]
    command += ["--", "sh", "-ec", script_for(workload, "measure")]
    # It fails if a variant does, and then still gives the others' results.
    compared = attempt(command, WORK)
    summary = json.loads(compared.stdout or "{}")
    if summary.get("exit_status") != 0 or "standard output" not in summary["compared"]:
        raise Failed(f"{shlex.join(command)}\n{(compared.stderr + compared.stdout)[-1000:]}")

    def figures(result: dict[str, Any]) -> dict[str, object]:
        if result["verdict"] == "differs":
            return {"difference": result["difference"]}
        return {
            "speedup": round(result["speedup"], 3),
            "interval": [round(bound, 3) for bound in result["interval"]],
            "quartiles": [round(ratio, 3) for ratio in statistics.quantiles(result["speedups"])],
        }

    return {tool: figures(result) for tool, result in zip(tools, summary["results"])}


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument(
        "--alone", action="store_true", help="one run at a time, by elapsed time: no shared caches, far more noise"
    )
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--without", help="hotcold's levers to turn off")
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    arguments = parser.parse_args()
    options = f"--without {shlex.quote(arguments.without)}" if arguments.without else ""
    names = chosen(parser, arguments.workloads, WORKLOADS)
    prepare()
    for name in names:
        costs = {tool: optimize(tool, name, options) for tool in ("hotcold", "bolt")}
        for tool, result in race(name, list(costs), arguments.rounds, arguments.alone).items():
            print(json.dumps({"workload": name, "tool": tool, **result, **costs[tool]}), flush=True)
