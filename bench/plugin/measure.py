"""Builds real programs with the plugin and with LLVM's own passes, runs them, and compares.

Work in an empty folder: the sources are unpacked into ./src and the builds go to ./out. Each row
gives its change against the first variant. Any change in a program's output is an error.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from harness import argument_parser, complete, spread

HERE = Path(__file__).resolve().parent
INPUTS = HERE.parent / "compiler"
LUA = "src/crates/lua-src/lua-5.4.9"
SQLITE = "src/crates/libsqlite3-sys/sqlite3"
ZSTD = "src/crates/zstd-sys/zstd/lib"
GTEST = "src/debian/usr/src/googletest/googletest"
CXX = "-std=c++17 -Isrc/debian/usr/include"
COUNTER = ["valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null"]
KEEP_SECTIONS = "-Wl,-z,keep-text-section-prefix"


@dataclass
class Program:
    sources: list[str] = field(default_factory=list)
    flags: str = ""
    arguments: list[str] = field(default_factory=list)
    # The arguments for the profile, unless the program makes its own input.
    training: list[str] | None = None


PROGRAMS = {
    "lua": Program(
        [f"{LUA}/*.c"],
        f"-I{LUA} -DLUA_USE_POSIX -Dluai_makeseed(L)=0",
        [f"{INPUTS}/work.lua"],
        [f"{HERE}/train.lua"],
    ),
    "sqlite": Program([f"{SQLITE}/sqlite3.c"], f"-I{SQLITE}", [f"{INPUTS}/work.sql"], [f"{HERE}/train.sql"]),
    "zstd": Program(
        [f"{ZSTD}/{part}/*.c" for part in ("common", "compress", "decompress")],
        f"-I{ZSTD} -DZSTD_DISABLE_ASM",
        [f"{SQLITE}/sqlite3.c"],
        [f"{SQLITE}/sqlite3.h"],
    ),
    "json": Program(flags=CXX),
    "toml": Program(flags=CXX),
    "gtest": Program(
        [f"{GTEST}/src/gtest-all.cc"],
        f"{CXX} -I{GTEST} -I{GTEST}/include",
        ["--gtest_print_time=0"],
    ),
    "rust": Program(),  # rustc's IR of a library, through opt; it is not run
    "cargo": Program(),  # the program in rust/
}
MEANS = [
    ("hot", ["json", "toml", "gtest", "rust"]),
    ("hot", ["lua", "sqlite", "zstd"]),
    ("executed", ["lua", "sqlite", "zstd", "json", "toml", "gtest"]),
]


@dataclass
class Variant:
    llvm_flags: list[str] = field(default_factory=list)
    opt_passes: str = "verify"
    plugin_options: str | None = None
    machine_splitter: bool = False


OURS = "hotcold-partial-inline,hotcold-split"
VARIANTS = {
    "plain": Variant(),
    "llvm-split": Variant(["-hot-cold-split"], "hotcoldsplit"),
    "llvm-split+machine": Variant(["-hot-cold-split"], "hotcoldsplit", machine_splitter=True),
    "llvm-partial": Variant(["-enable-partial-inlining"], "partial-inliner"),
    "plugin": Variant([], OURS, os.environ.get("HOTCOLD_OPTIONS", "")),
    "plugin+machine": Variant([], OURS, os.environ.get("HOTCOLD_OPTIONS", ""), machine_splitter=True),
    "forced": Variant([], OURS, "force"),
    "stressed": Variant([], OURS, "force,stress=1"),
}
MACHINE_FLAGS = ["-enable-split-machine-functions", "-mfs-split-ehcode"]


def run(*command: str | Path, **variables: str) -> subprocess.CompletedProcess[str]:
    return complete(command, variables=variables)


def build_with_clang(name: str, variant: Variant, plugin: Path, profile: list[str], output: Path) -> None:
    program, driver = PROGRAMS[name], next(INPUTS.glob(f"{name}_main.*"))
    flags = ["-O2", "-DNDEBUG", "-w", *program.flags.split(), *profile]
    for flag in variant.llvm_flags:
        flags += ["-mllvm", flag]
    if variant.machine_splitter:
        flags += ["-fsplit-machine-functions", "-mllvm", "-mfs-split-ehcode"]
    if variant.plugin_options is not None:
        flags += [f"-fpass-plugin={plugin}"]
    if variant.plugin_options and "force" in variant.plugin_options:
        flags += ["-fverify-intermediate-code"]
    sources = sorted(source for pattern in program.sources for source in Path().glob(pattern))
    compiler = "clang-22" if driver.suffix == ".c" else "clang++-22"
    linking = ["-lm", "-fuse-ld=lld", KEEP_SECTIONS]
    run(
        compiler,
        *flags,
        driver,
        *sources,
        *linking,
        "-o",
        output,
        HOTCOLD_OPTIONS=variant.plugin_options or "",
    )


def build_with_opt(variant: Variant, plugin: Path, output: Path) -> None:
    bitcode, changed, code = (output.with_suffix(suffix) for suffix in (".bc", ".opt.bc", ".o"))
    flags = '-O --edition 2021 --crate-type lib --crate-name regex_syntax --cap-lints allow --cfg feature="std"'
    source = "src/crates/regex-syntax/src/lib.rs"
    run("rustc", *flags.split(), "-Ccodegen-units=1", "--emit=llvm-bc", "-o", bitcode, source)
    passes = [f"-load-pass-plugin={plugin}", f"-passes={variant.opt_passes}"]
    run("opt-22", *passes, bitcode, "-o", changed, HOTCOLD_OPTIONS=variant.plugin_options or "")
    machine = ["-split-machine-functions", "-mfs-split-ehcode"] * variant.machine_splitter
    run("llc-22", "-O2", "-relocation-model=pic", "-filetype=obj", *machine, changed, "-o", code)
    run("ld.lld-22", "-shared", "--eh-frame-hdr", "-z", "keep-text-section-prefix", code, "-o", output)


def build_with_cargo(variant: Variant, plugin: Path, profile: list[str], output: Path) -> None:
    linking = [f"-Wl,-mllvm,{flag}" for flag in variant.llvm_flags + MACHINE_FLAGS * variant.machine_splitter]
    linking += [KEEP_SECTIONS] + [f"-Wl,--load-pass-plugin={plugin}"] * (variant.plugin_options is not None)
    flags = ["-Clinker-plugin-lto", *(f"-Clink-arg={flag}" for flag in linking)]
    flags += [flag.replace("-f", "-C", 1) for flag in profile]
    target = output.with_suffix(".target")
    shutil.rmtree(target, ignore_errors=True)
    build = ["cargo", "build", "--release", "--locked", f"--target-dir={target}", "--manifest-path"]
    variables = {
        "CARGO_ENCODED_RUSTFLAGS": "\x1f".join(flags),
        "HOTCOLD_OPTIONS": variant.plugin_options or "",
    }
    run(*build, HERE / "rust/Cargo.toml", **variables)
    shutil.copy(target / "release/patterns", output)


def build(name: str, variant: Variant, plugin: Path, profile: list[str], output: Path) -> float:
    """Returns the processor time that it took."""
    before = os.times()
    if name == "rust":
        build_with_opt(variant, plugin, output)
    elif name == "cargo":
        build_with_cargo(variant, plugin, profile, output)
    else:
        build_with_clang(name, variant, plugin, profile, output)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def build_side_by_side(name: str, variants: list[str], plugin: Path, profile: list[str]) -> list[float]:
    """All at once on one core, so that whatever else the machine does slows them alike."""
    core = {max(os.sched_getaffinity(0))}
    with ProcessPoolExecutor(len(variants), initializer=os.sched_setaffinity, initargs=(0, core)) as pool:
        jobs = [
            pool.submit(build, name, VARIANTS[variant], plugin, profile, Path(f"out/{name}-{variant}"))
            for variant in variants
        ]
        return [job.result() for job in jobs]


def train(name: str, plugin: Path) -> list[str]:
    """Returns the flags that use an instrumented profile."""
    raw, merged = Path(f"out/{name}.raw"), Path(f"out/{name}.profdata").resolve()
    if not merged.exists():
        build(name, Variant(), plugin, ["-fprofile-generate"], Path("out/training"))
        run("out/training", *(PROGRAMS[name].training or PROGRAMS[name].arguments), LLVM_PROFILE_FILE=str(raw))
        run("llvm-profdata-22", "merge", raw, "-o", merged)
    return [f"-fprofile-use={merged}"]


def sizes(executable: Path) -> dict[str, float]:
    """Bytes of functions without their padding, of unwind tables, and of both."""
    hot: dict[str, int] = {}
    everything: dict[str, int] = {}
    symbols = re.findall(
        r"^(\w+) .* (\.text\S*)\t(\w+) (.*)$",
        run("objdump", "-t", executable).stdout,
        re.MULTILINE,
    )
    for address, section, size, name in symbols:
        if int(size, 16):
            everything[address] = int(size, 16)
            if section not in (".text.unlikely", ".text.split") and ".cold" not in name:
                hot[address] = int(size, 16)
    sections = run("llvm-size-22", "-A", executable).stdout
    tables = re.findall(r"^\.(?:eh_frame|eh_frame_hdr|gcc_except_table) +(\d+)", sections, re.MULTILINE)
    total, unwind = sum(everything.values()), sum(map(int, tables))
    return {"hot": sum(hot.values()), "total": total, "unwind": unwind, "both": total + unwind}


def count_instructions(command: list[str]) -> tuple[int, str]:
    """The instructions that a run executes, and its output."""
    done = run(*COUNTER, *command)
    return int(re.findall(r"I +refs: +([\d,]+)", done.stderr)[0].replace(",", "")), done.stdout


def measure(name: str, variants: list[str], args: argparse.Namespace) -> dict[str, dict[str, float]]:
    profile = train(name, args.plugin) if args.profile else []
    rounds = [build_side_by_side(name, variants, args.plugin, profile) for _ in range(args.builds)]
    seconds = dict(zip(variants, zip(*rounds, strict=True), strict=True))
    # One path for all, since the instructions of a run depend on the length of its name.
    executable = Path(f"out/{name}")
    rows: dict[str, dict[str, float]] = {}
    outputs = set()
    for variant in variants:
        shutil.copy(f"out/{name}-{variant}", executable)
        rows[variant] = sizes(executable)
        if name != "rust":
            rows[variant]["executed"], output = count_instructions([str(executable), *PROGRAMS[name].arguments])
            outputs.add(output)
        if len(outputs) > 1:
            sys.exit(f"{name} prints something else as {variant}")
    base = rows[variants[0]]
    print(
        name,
        variants[0],
        *(f"{key}={value}" for key, value in base.items()),
        f"build={min(seconds[variants[0]]):.2f}s",
    )
    changes = {}
    for variant in variants[1:]:
        changes[variant] = {key: 100 * value / base[key] - 100 for key, value in rows[variant].items()}
        ratios = [100 * own / plain - 100 for own, plain in zip(seconds[variant], seconds[variants[0]], strict=True)]
        build_time = f"build={spread(ratios).show('+.1f', '%')}"
        print(
            name,
            variant,
            *(f"{key}={value:+.2f}%" for key, value in changes[variant].items()),
            build_time,
            flush=True,
        )
    return changes


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("plugin", type=lambda text: Path(text).resolve())
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument(
        "--profile",
        action="store_true",
        help="build every variant with an instrumented profile",
    )
    parser.add_argument(
        "--builds",
        type=int,
        default=1,
        help="repeat each build, for the spread of its time",
    )
    args = parser.parse_args()
    if not Path("src").exists():
        run(INPUTS / "sources.sh")
    Path("out").mkdir(exist_ok=True)
    names = [name for name in args.programs if not (args.profile and name == "rust")]
    results = {name: measure(name, args.variants, args) for name in names}
    for key, group in MEANS:
        present = [name for name in group if name in results]
        for variant in args.variants[1:] if present else []:
            mean = statistics.mean(results[name][variant][key] for name in present)
            print(f"mean of {','.join(present)}: {variant} {key}={mean:+.2f}%")
