"""Times rewriting programs with their debug information, beside BOLT 22's -update-debug-sections.

    bench/run debug-info [--rounds N] [--prepare] [PROGRAM...]

Both tools get the same counts. It needs Debian 12; $WORKLOADS and $HOTCOLD are as for `workloads`.
"""

import shlex

from workloads import BOLT_LAYOUT, HERE, INPUTS, WORK, shell

from harness import HOTCOLD, Cost, argument_parser, chosen, cost, spread

SOURCES = shlex.quote(str(HERE.parent / "compiler"))
PYTHON = f"{shlex.quote(str(INPUTS))}/python.c debug/usr/lib/x86_64-linux-gnu/libpython3.11d.a"
JSON = f"-O2 -g -Idebug/usr/include {SOURCES}/json_main.cpp -Wl,--emit-relocs -o"
# How to build each, less its name, and its training.
PROGRAMS = {
    "python-debug": (
        f"gcc -no-pie -I/usr/include/python3.11 {PYTHON} -lexpat -lz -lm -Wl,-E,--emit-relocs -o",
        "env PYTHONHOME=/usr {} -S -m tokenize /usr/lib/python3.11/argparse.py",
    ),
    "rust-hotcold": (f"install {HOTCOLD}", "{} rewrite /usr/bin/gdb --all-functions -o rewritten"),
    "json-gcc": (f"g++ {JSON}", "{}"),
    "json-clang": (f"clang++-22 {JSON}", "{}"),
}


def prepare(name: str) -> None:
    build, training = PROGRAMS[name]
    WORK.mkdir(parents=True, exist_ok=True)
    if not (WORK / "debug").exists():
        shell("apt-get download libpython3.11-dbg nlohmann-json3-dev")
        shell("for package in *.deb; do dpkg-deb -x $package debug && rm $package; done")
    if not (WORK / name).exists():
        shell(f"{build} {name}")
    if not (WORK / f"{name}.fdata").exists():
        shell(f"{HOTCOLD} optimize {name} --profile {name}.profile -o {name}.hotcold -- {training}")
        shell(f"{HOTCOLD} convert {name} --profile {name}.profile -o {name}.fdata")


def measure(name: str, rounds: int) -> None:
    hotcold = f"{HOTCOLD} rewrite {name} --profile {name}.profile"
    bolt = f"llvm-bolt-22 {name} -data {name}.fdata {BOLT_LAYOUT}"
    commands = {
        "hotcold": hotcold,
        "hotcold --keep-old-debug-info": f"{hotcold} --keep-old-debug-info",
        "BOLT -update-debug-sections": f"{bolt} -update-debug-sections",
        "BOLT": bolt,
    }
    costs: dict[str, list[Cost]] = {label: [] for label in commands}
    sizes = {}
    for _ in range(rounds):
        for label, command in commands.items():
            costs[label].append(cost(f"{command} -o rewritten", WORK))
            sizes[label] = (WORK / "rewritten").stat().st_size / 2**20
            (WORK / "rewritten").unlink()
    print(f"{name}: {(WORK / name).stat().st_size / 2**20:.1f} MiB")
    for label, runs in costs.items():
        seconds = spread(run.seconds for run in runs).show(".3f", " s")
        print(f"  {label:30} {seconds}, peak {runs[-1].peak_mib} MiB, output {sizes[label]:.1f} MiB")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--prepare", action="store_true", help="build and train only")
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", help=", ".join(PROGRAMS))
    options = parser.parse_args()
    for name in chosen(parser, options.programs, PROGRAMS):
        prepare(name)
        if not options.prepare:
            measure(name, options.rounds)
