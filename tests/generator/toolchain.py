"""Chooses how a program is built, among the combinations that the compilers and linkers support."""

from dataclasses import dataclass
from pathlib import Path
from random import Random

from harness import run

SOURCES = Path(__file__).resolve().parent
GCC, CLANG = "gcc", "clang-22"
FORMS = {
    "pie": ["-fPIE", "-pie", "-rdynamic"],
    "fixed": ["-fno-pie", "-no-pie", "-rdynamic"],
    "shared": ["-fPIC", "-shared"],
    "static": ["-fno-pie", "-no-pie", "-static"],
    "static-pie": ["-fPIE", "-static-pie"],
}
RETPOLINE = {GCC: "-mindirect-branch=thunk", CLANG: "-mretpoline"}
KCFI = "-fsanitize=kcfi"
STACK_CLASH = "-fstack-clash-protection"
BLOCK_SECTIONS = "-fbasic-block-sections=all"
NO_COLD_PARTS = "-fno-reorder-blocks-and-partition"
CF_PROTECTION = "-fcf-protection=full"
BIND_NOW = "-Wl,-z,now"


@dataclass(frozen=True)
class Toolchain:
    compiler: str
    is_cpp: bool
    linker: str
    form: str
    flags: list[str]
    is_stripped: bool

    @property
    def is_static(self) -> bool:
        return self.form.startswith("static")

    @property
    def has_retpolines(self) -> bool:
        return RETPOLINE[self.compiler] in self.flags

    @property
    def can_subtract_labels(self) -> bool:
        """An assembler cannot, if they lie in different sections."""
        if self.compiler == CLANG:
            return BLOCK_SECTIONS not in self.flags
        return any(flag in self.flags for flag in ("-O0", "-O1", NO_COLD_PARTS))

    @property
    def has_builtin_setjmp(self) -> bool:
        """Without optimization, Clang saves the shadow stack's pointer through a register that it has overwritten."""
        return not (self.compiler == CLANG and "-O0" in self.flags and CF_PROTECTION in self.flags)

    @property
    def calls_keep_registers(self) -> bool:
        """Whether an indirect call leaves r10 and r11 alone. KCFI's check and retpolines borrow them."""
        return KCFI not in self.flags and not self.has_retpolines

    @property
    def plt_keeps_registers(self) -> bool:
        """The same for a call through the PLT. Lazy binding borrows both, and mold's entries write r11."""
        return self.is_static or (BIND_NOW in self.flags and self.linker != "mold")

    def command(self, source: str, output: str, support: Path) -> list[str]:
        driver = {GCC: "g++", CLANG: "clang++-22"}[self.compiler] if self.is_cpp else self.compiler
        library = support / f"{self.compiler}.{'o' if self.is_static else 'so'}"
        # Debian gives lld its plain name only in LLVM's own folder.
        linker = [f"-fuse-ld={self.linker}", *(["-B/usr/lib/llvm-22/bin"] if self.linker == "lld" else [])]
        files = [f"-I{SOURCES}", source, str(library), "-o", output]
        return [driver, "-w", *FORMS[self.form], *linker, *self.flags, *files]


def build_support(folder: Path) -> None:
    """Builds what all programs share."""
    run([GCC, SOURCES / "host.c", "-o", "host"], folder)
    for compiler in (GCC, CLANG):
        run([compiler, "-O2", "-fPIC", "-c", SOURCES / "support.c", "-o", f"{compiler}.o"], folder)
        run([compiler, "-shared", f"{compiler}.o", "-o", f"{compiler}.so"], folder)


def choose_toolchain(random: Random) -> Toolchain:
    compiler = random.choice([GCC, CLANG])
    is_cpp = random.random() < 0.45
    linker = random.choice(["bfd", "gold", "lld", "mold"])
    # A static program brings the C library with it, and takes several times as long.
    (form,) = random.choices(list(FORMS), [10, 8, 8, 1, 0 if linker == "gold" else 1])
    is_stripped = random.random() < 0.5
    flags = [random.choice(["-O0", "-O1", "-O2", "-O2", "-O2", "-O2", "-O3", "-Os"])]
    flags += [] if is_stripped else ["-Wl,--emit-relocs"]

    def perhaps(chance: float, *choices: str) -> None:
        if random.random() < chance:
            flags.append(random.choice(choices))

    perhaps(0.2, "-mcmodel=medium", "-mcmodel=large")
    perhaps(0.2, "-fno-omit-frame-pointer")
    perhaps(0.2, "-ffunction-sections")
    perhaps(0.2, "-fstack-protector-strong", "-fstack-protector-all")
    perhaps(0.2, STACK_CLASH)
    perhaps(0.2, "-fno-plt")
    perhaps(0.6, BIND_NOW)
    perhaps(0.25, CF_PROTECTION)
    if CF_PROTECTION not in flags and "-mcmodel=large" not in flags:
        perhaps(0.08, RETPOLINE[compiler])
    if linker in ("bfd", "lld") and form in ("pie", "shared", "static-pie"):
        perhaps(0.4, "-Wl,-z,pack-relative-relocs")
    if form == "shared":
        perhaps(0.3, "-Wl,-Bsymbolic-functions", "-fno-semantic-interposition")
    if not is_cpp:
        perhaps(0.7, "-fexceptions")
    if compiler == CLANG:
        perhaps(0.15, BLOCK_SECTIONS)
        perhaps(0.12, KCFI)
        # gold misplaces the mark by which compiler-rt's start files register .eh_frame.
        may_use_compiler_rt = not is_cpp and linker != "gold" and not form.startswith("static")
        # Its personality routine ignores the base that block sections give their landing pads, and jumps astray.
        if may_use_compiler_rt and random.random() < 0.25 and BLOCK_SECTIONS not in flags:
            flags += ["--rtlib=compiler-rt", "--unwindlib=libgcc"]
    else:
        perhaps(0.15, "-fnon-call-exceptions")
        perhaps(0.2, NO_COLD_PARTS)
    return Toolchain(compiler, is_cpp, linker, form, flags, is_stripped)
