#!/usr/bin/env python3
"""Times rewriting programs with their debug information, beside BOLT 22's -update-debug-sections.

    bench/programs/debug_info.py [--rounds N] [--prepare] [PROGRAM...]

Both tools get the same counts. It needs Debian 12; $WORKLOADS and $HOTCOLD are as for workloads.py.
"""

import argparse
import shlex
import statistics
import time

from workloads import BOLT_LAYOUT, HERE, HOTCOLD, INPUTS, WORK, shell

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
    seconds: dict[str, list[float]] = {label: [] for label in commands}
    sizes = {}
    for _ in range(rounds):
        for label, command in commands.items():
            start = time.perf_counter()
            shell(f"/usr/bin/time -f %M -o peak {command} -o rewritten")
            seconds[label].append(time.perf_counter() - start)
            sizes[label] = (int((WORK / "peak").read_text()) / 1024, (WORK / "rewritten").stat().st_size / 2**20)
            (WORK / "rewritten").unlink()
    print(f"{name}: {(WORK / name).stat().st_size / 2**20:.1f} MiB")
    for label, times in seconds.items():
        peak, size = sizes[label]
        spread = f"{statistics.median(times):.3f} s ({min(times):.3f} to {max(times):.3f})"
        print(f"  {label:30} {spread}, peak {peak:.0f} MiB, output {size:.1f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--prepare", action="store_true", help="build and train only")
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", default=list(PROGRAMS))
    options = parser.parse_args()
    for name in options.programs:
        prepare(name)
        if not options.prepare:
            measure(name, options.rounds)


if __name__ == "__main__":
    main()
