"""Races what hotcold makes of BOLT's recipes, of BOLT's profiles, and of the profiles of older builds.

    bench/run pipelines [--rounds N] [cargo-pgo] [cpython] [fdata] [stale]

Run `bench/run workloads clang` first: this reads its programs, its inputs and BOLT's results. `cargo-pgo` must be installed.
$PIPELINES is the folder to build in.
"""

import itertools
import json
import os
import shlex
import shutil
from pathlib import Path

from workloads import BOLT_LAYOUT, HERE, INPUTS, WORK, WORKLOADS, command_for, script_for

from harness import HOTCOLD, argument_parser, chosen, first_on_path, run

FOLDER = Path(os.environ.get("PIPELINES", "/var/tmp/hotcold-pipelines"))
TOOLS = {"hotcold": FOLDER / "bin", "bolt": Path("/usr/lib/llvm-22/bin")}
CPYTHON_COMMON = (
    "-update-debug-sections -skip-funcs=_PyEval_EvalFrameDefault,sre_ucs1_match/1,sre_ucs2_match/1,sre_ucs4_match/1"
)
CPYTHON_APPLY = (
    "-reorder-blocks=ext-tsp -reorder-functions=cdsort -split-functions -icf=1 -inline-all -split-eh "
    "-reorder-functions-use-hot-size -peepholes=none -jump-tables=aggressive -inline-ap "
    "-indirect-call-promotion=all -dyno-stats -use-gnu-stack -frame-opt=hot"
)
# SQLite's releases, by the version of the libsqlite3-sys crate that holds them.
SQLITE = {"3.48.0": "0.31.0", "3.49.1": "0.32.0", "3.55.0": "0.41.0"}


def shell(command: str, tool: str = "hotcold", folder: Path = FOLDER) -> str:
    """BOLT's command names stand for `tool`."""
    return run(["sh", "-ec", command], folder, variables=first_on_path(TOOLS[tool]))


def race(original: str, variants: list[str], script: str, rounds: int) -> None:
    files = [str(FOLDER / variant) for variant in variants]
    command = [HOTCOLD, "compare", original, *files, "--json", "--side-by-side", f"--rounds={rounds}"]
    summary = json.loads(shell(shlex.join([*command, "--", "sh", "-ec", script]), folder=WORK))
    for variant, result in zip(variants, summary["results"]):
        interval = [round(bound, 3) for bound in result["interval"]]
        print(json.dumps({"variant": variant, "speedup": round(result["speedup"], 3), "interval": interval}))


def cargo_pgo(rounds: int) -> None:
    shutil.copytree(INPUTS / "syntax", FOLDER / "syntax", dirs_exist_ok=True)
    program = FOLDER / "syntax/target/x86_64-unknown-linux-gnu/release/syntax"

    def sources(crates: str) -> str:
        return shlex.join(str(path) for crate in crates.split() for path in HERE.glob(f"../../crates/{crate}/**/*.rs"))

    for tool in TOOLS:
        steps = f"cargo pgo bolt build; {program}-bolt-instrumented {sources('jit llvm')}; cargo pgo bolt optimize"
        shell(f"{steps}; cp {program}-bolt-optimized ../syntax.{tool}", tool, FOLDER / "syntax")
    script = f"for i in 1 2 3 4 5; do {program} {sources('rewrite check hotcold')}; done"
    race(str(program), [f"syntax.{tool}" for tool in TOOLS], script, rounds)


def cpython(rounds: int) -> None:
    workload = WORKLOADS["python"]
    for tool in TOOLS:
        counts = f"-instrumentation-file-append-pid -instrumentation-file={FOLDER}/python.bolt"
        shell(f"rm -f python*.fdata; llvm-bolt {workload.target} -instrument {counts} -o inst {CPYTHON_COMMON}", tool)
        shell(command_for(workload, "train", f"{FOLDER}/inst"), folder=WORK)
        shell("merge-fdata python.*.fdata > python.fdata", tool)
        shell(f"llvm-bolt {workload.target} -o python.{tool} -data=python.fdata {CPYTHON_COMMON} {CPYTHON_APPLY}", tool)
    race(workload.target, [f"python.{tool}" for tool in TOOLS], script_for(workload, "measure"), rounds)


def fdata(rounds: int) -> None:
    """Each tool with the other's profile, beside BOLT with its own."""
    workload, flags = WORKLOADS["clang"], f"{BOLT_LAYOUT} -reorder-functions=cdsort -icf=safe"
    shell(f"llvm-bolt {workload.target} -data {WORK}/clang.bolt.profile -o clang.hotcold-from-bolt {flags}")
    shell(f"{HOTCOLD} convert {workload.target} --profile {WORK}/clang.hotcold.profile -o clang.fdata")
    log = shell(f"llvm-bolt {workload.target} -data clang.fdata -o clang.bolt-from-hotcold {flags} 2>&1", "bolt")
    print(*(line for line in log.splitlines() if "profile" in line), sep="\n")
    variants = [f"{WORK}/clang.bolt", "clang.hotcold-from-bolt", "clang.bolt-from-hotcold"]
    race(workload.target, variants, script_for(workload, "measure"), rounds)


def stale(rounds: int) -> None:
    for release, version in SQLITE.items():
        if not (FOLDER / f"sqlite-{release}").exists():
            source = f"sources-{release}/vendor/libsqlite3-sys/sqlite3"
            shell(
                f"rm -rf sources-{release}; cargo new -q --lib --name sources sources-{release}; "
                f"(cd sources-{release}; cargo add -q libsqlite3-sys@={version}; cargo vendor -q); "
                f"gcc -O2 -I{source} {INPUTS}/sqlite.c {source}/sqlite3.c -o sqlite-{release} -Wl,--emit-relocs -lm"
            )
        shell(f"strip sqlite-{release} -o stripped-{release}")
    for kind in ("sqlite", "stripped"):
        builds = [f"{kind}-{release}" for release in SQLITE]
        for build in builds:
            shell(f"{HOTCOLD} instrument {build} -o inst --profile {build}.profile; ./inst < {WORK}/inputs-train.sql")
        for old, new in itertools.pairwise(builds):
            shell(f"{HOTCOLD} rewrite {new} --profile {new}.profile -o {new}.fresh")
            carry = f"{HOTCOLD} rewrite {new} --profile {old}.profile --profile-of {old} -o {new}.stale --json"
            print(json.dumps({"old": old, "new": new, **json.loads(shell(carry))["matched"]}))
            script = f"for i in 1 2 3 4; do {FOLDER / new} < inputs-measure.sql; done"
            race(str(FOLDER / new), [f"{new}.fresh", f"{new}.stale"], script, rounds)


def main() -> None:
    cases = {"cargo-pgo": cargo_pgo, "cpython": cpython, "fdata": fdata, "stale": stale}
    parser = argument_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(cases))
    arguments = parser.parse_args()
    TOOLS["hotcold"].mkdir(parents=True, exist_ok=True)
    for name in ("llvm-bolt", "merge-fdata"):
        shell(f"ln -sf {shlex.quote(HOTCOLD)} bin/{name}")
    for name in chosen(parser, arguments.cases, cases):
        cases[name](arguments.rounds)
