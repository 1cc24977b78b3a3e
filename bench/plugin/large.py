"""Times a large C++ program and a large Rust program, built plainly, with LLVM's passes and with the plugin.

Work in an empty folder. `build` takes about ten minutes, `count` gives sizes and executed instructions,
and `time` needs an idle machine.

glslang compiles GLSL shaders to SPIR-V, and naga translates them to four languages. Each is compiled
once to one optimized module, from which opt and llc make the variants. For the variants with a
profile, that module is instrumented, trained on half of the shaders, and optimized again. All
variants are measured on the other half.
"""

import json
import os
import random
import statistics
from pathlib import Path

from measure import OURS, count_instructions, sizes

from harness import PLUGIN, Failed, argument_parser, attempt, chosen, elapsed, run, table

PACKAGE = Path(__file__).resolve().parent / "large"
GLSLANG = Path("src/glslang-sys/native/glslang")
SOURCE_FOLDERS = ["GenericCodeGen", "MachineIndependent", "MachineIndependent/preprocessor", "OSDependent/Unix"]
# Rounds over the shaders, for a run of one to three tenths of a second.
ROUNDS = {"glslang": 1, "naga": 30}
VARIANTS = {"plain": "verify", "llvm": "partial-inliner,hotcoldsplit", "plugin": OURS}
PROFILES = {"static": "no profile", "profiled": "profile"}


def compile_glslang(module: Path) -> None:
    sources = [source for folder in SOURCE_FOLDERS for source in (GLSLANG / "glslang" / folder).glob("*.cpp")]
    sources += [*GLSLANG.glob("SPIRV/*.cpp"), GLSLANG / "glslang/ResourceLimits/ResourceLimits.cpp"]
    flags = f"-std=c++17 -O2 -DNDEBUG -DENABLE_SPIRV -DENABLE_OPT=0 -w -I{GLSLANG} -I{GLSLANG.parent}/build_info"
    Path("parts").mkdir(exist_ok=True)
    for source in [*sources, PACKAGE / "glslang_main.cpp"]:
        run(["clang++-22", *flags.split(), "-emit-llvm", "-c", source, "-o", f"parts/{source.stem}.bc"])
    run(["llvm-link-22", *sorted(Path("parts").glob("*.bc")), "-o", module])


def compile_naga(module: Path) -> None:
    cargo = ["cargo", "rustc", "--release", "--locked", "--target-dir=target", f"--manifest-path={PACKAGE}/Cargo.toml"]
    run([*cargo, "--", f"--emit=llvm-bc={module.resolve()}"])


def make(module: str, passes: str, executable: str, *link_flags: str) -> None:
    """Each function has a section, so that the linker drops what nothing uses."""
    run(["opt-22", f"-load-pass-plugin={PLUGIN}", f"-passes={passes}", module, "-o", "variant.bc"])
    run("llc-22 -O2 -relocation-model=pic -function-sections -data-sections -filetype=obj variant.bc -o variant.o")
    linking = ["-fuse-ld=lld", "-Wl,--gc-sections,-z,keep-text-section-prefix", *link_flags]
    run(["clang++-22", "variant.o", *linking, "-o", executable])


def accepted_shaders(name: str) -> list[str]:
    """Those of glslang's own tests that the program translates without an error."""
    listing = Path(f"{name}.shaders")
    if not listing.exists():
        shaders = sorted(str(path) for suffix in ("vert", "frag", "comp") for path in GLSLANG.glob(f"Test/*.{suffix}"))
        # Most of glslang's time goes into the built-in functions of each version of GLSL that it meets.
        shaders = [shader for shader in shaders if name == "naga" or "#version 450" in Path(shader).read_text("latin1")]
        accepted = [shader for shader in shaders if attempt([f"./{name}-static-plain", "1", shader]).returncode == 0]
        listing.write_text(json.dumps(accepted))
    return list(json.loads(listing.read_text()))


def measured_arguments(name: str) -> list[str]:
    return [str(ROUNDS[name]), *accepted_shaders(name)[1::2]]


def train(name: str, module: str) -> None:
    make(f"{name}-static.bc", "pgo-instr-gen,instrprof", "training", "-fprofile-generate")
    run(
        ["./training", str(ROUNDS[name]), *accepted_shaders(name)[::2]], variables={"LLVM_PROFILE_FILE": "training.raw"}
    )
    run("llvm-profdata-22 merge training.raw -o training.profdata")
    profile = ["-passes=pgo-instr-use,default<O2>", "-pgo-test-profile-file=training.profdata"]
    run(["opt-22", *profile, f"{name}-static.bc", "-o", module])


def build(name: str) -> None:
    """Only the plugin's variants are made again if they exist."""
    if not Path("src").exists():
        run(["cargo", "vendor", "--locked", f"--manifest-path={PACKAGE}/Cargo.toml", "src"])
    for profile in PROFILES:
        module = Path(f"{name}-{profile}.bc")
        if not module.exists() and profile == "static":
            {"glslang": compile_glslang, "naga": compile_naga}[name](module)
        elif not module.exists():
            train(name, str(module))
        for variant, passes in VARIANTS.items():
            if variant == "plugin" or not Path(f"{name}-{profile}-{variant}").exists():
                make(str(module), passes, f"{name}-{profile}-{variant}")


def change(ratios: list[float]) -> str:
    """The median of paired ratios, with its 95% bootstrap interval."""
    dice = random.Random(0)
    medians = sorted(statistics.median(dice.choices(ratios, k=len(ratios))) for _ in range(1000))
    middle, low, high = (
        f"{100 * ratio - 100:+.1f}" for ratio in (statistics.median(ratios), medians[25], medians[-26])
    )
    return f"{middle}% ({low} to {high})"


def race(name: str, runs: int) -> list[list[str]]:
    """The variants take turns on one core, in a new order each time."""
    arguments = measured_arguments(name)
    seconds: dict[str, list[float]] = {f"./{name}-{profile}-{kind}": [] for profile in PROFILES for kind in VARIANTS}
    if len({run([executable, *arguments]) for executable in seconds}) > 1:
        raise Failed(f"the variants of {name} print different results")
    for turn in range(runs):
        for executable in random.Random(turn).sample(list(seconds), len(seconds)):
            seconds[executable].append(elapsed([executable, *arguments]))
    rows = []
    for profile, label in PROFILES.items():
        plain, *others = (seconds[f"./{name}-{profile}-{variant}"] for variant in VARIANTS)
        changes = [change([own / base for own, base in zip(times, plain, strict=True)]) for times in others]
        rows.append([f"{name}, {label}", f"{1000 * statistics.median(plain):.0f} ms", *changes])
    return rows


def count(name: str) -> list[list[str]]:
    rows = []
    for profile, label in PROFILES.items():
        plain, *others = (
            sizes(Path(executable)) | {"executed": count_instructions([executable, *measured_arguments(name)])[0]}
            for executable in (f"./{name}-{profile}-{variant}" for variant in VARIANTS)
        )
        keys = ("hot", "both", "executed")
        changes = [f"{other[key] / plain[key] - 1:+.1%}" for key in keys for other in reversed(others)]
        rows.append([f"{name}, {label}", f"{plain['total'] / 2**20:.1f} MiB", *changes])
    return rows


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("step", choices=["build", "count", "time"])
    parser.add_argument("programs", nargs="*", help="default: both")
    parser.add_argument("--runs", type=int, default=50)
    options = parser.parse_args()
    names = chosen(parser, options.programs, ROUNDS)
    if options.step == "build":
        for name in names:
            build(name)
    elif options.step == "count":
        heads = ["Program", "Code", "Hot", "LLVM", "Code and tables", "LLVM", "Executed", "LLVM"]
        print(table(heads, [row for name in names for row in count(name)]))
    else:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        heads = ["Program", "Plain", "LLVM's passes", "Plugin"]
        print(table(heads, [row for name in names for row in race(name, options.runs)]))
