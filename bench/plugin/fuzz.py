"""Checks that random programs behave the same with and without the plugin, its cost models off.

The seed of a program also decides its flags, so `--first SEED` with a count of 1 repeats a failure.
"""

import itertools
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import exceptions

from harness import Failed, argument_parser, complete

CSMITH = [
    "csmith",
    "--max-funcs",
    "6",
    "--max-block-depth",
    "4",
    "--max-array-dim",
    "2",
]


def run(folder: Path, *command: str, seconds: int = 120) -> subprocess.CompletedProcess[str]:
    """The limit is on processor time, so that a busy machine changes nothing."""
    limited = ["prlimit", f"--cpu={seconds}", "--core=0", *command]
    return complete(limited, folder)


def check(plugin: Path, language: str, seed: int, folder: Path) -> Counter[str] | None:
    """Returns the plugin's statistics, or None if csmith's program runs too long or crashes by itself."""
    compiler = "clang-22" if language == "c" else "clang++-22"
    source = run(folder, *CSMITH, "--seed", str(seed)).stdout if language == "c" else exceptions.program(seed)
    (folder / f"input.{language}").write_text(source)
    flags = ["-O2", "-w", "-I/usr/include/csmith"]
    flags += ["-g"] * (seed % 5 == 0)
    # Less inlining leaves more calls whose guards can be inlined.
    flags += ["-mllvm", "-inline-threshold=-100000"] * (seed % 4 == 1)
    # Optimization leaves few of csmith's branches, so some programs keep them all.
    raw = language == "c" and seed % 4 == 2
    flags += ["-Xclang", "-disable-llvm-passes"] * raw
    run(
        folder,
        compiler,
        *flags,
        "-emit-llvm",
        "-c",
        f"input.{language}",
        "-o",
        "input.bc",
    )
    run(folder, compiler, "-fuse-ld=lld", "input.bc", "-o", "original")
    try:
        expected = run(folder, "./original", seconds=1).stdout
    except Failed:
        if language != "c":
            raise
        return None

    # csmith's programs have next to no cold code of their own.
    options = "force;stats" + f";stress={seed}" * (language == "c" or seed % 2)
    passes = "function(sroa)," * raw + f"hotcold-partial-inline<{options}>,verify,hotcold-split<{options}>,verify"
    # Optimizing again exposes promises that the passes should not have made.
    passes += ",default<O2>" * (seed % 3 == 0)
    log = run(
        folder,
        "opt-22",
        f"-load-pass-plugin={plugin}",
        f"-passes={passes}",
        "input.bc",
        "-o",
        "output.bc",
    ).stderr
    if "invalid debug info" in log:
        raise ValueError(log)
    run(
        folder,
        compiler,
        "-O2",
        "-Xclang",
        "-disable-llvm-passes",
        "-fuse-ld=lld",
        "output.bc",
        "-o",
        "transformed",
    )
    if run(folder, "./transformed", seconds=20).stdout != expected:
        raise ValueError("the output differs")
    counts: Counter[str] = Counter()
    for name, count in re.findall(r" (Outlined|Inlined|Merged)=(\d+)", log):
        counts[name] += int(count)
    return counts


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("plugin", type=Path)
    parser.add_argument("--csmith", type=int, default=1000, metavar="COUNT")
    parser.add_argument("--exceptions", type=int, default=200, metavar="COUNT")
    parser.add_argument("--first", type=int, default=1, metavar="SEED")
    args = parser.parse_args()
    failed = False
    for language, wanted in (("cpp", args.exceptions), ("c", args.csmith)):
        totals: Counter[str] = Counter()
        seeds = itertools.count(args.first)
        while totals["same"] + totals["failed"] < wanted:
            seed = next(seeds)
            with tempfile.TemporaryDirectory() as folder:
                try:
                    counts = check(args.plugin.resolve(), language, seed, Path(folder))
                    totals.update(Counter(skipped=1) if counts is None else counts + Counter(same=1))
                except (Failed, ValueError) as error:
                    print(f"{language} seed {seed}: {error}", flush=True)
                    totals["failed"] += 1
        print(
            language,
            *(f"{name}={count}" for name, count in sorted(totals.items())),
            flush=True,
        )
        failed |= totals["failed"] > 0
    sys.exit(failed)
