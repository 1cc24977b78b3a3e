"""Boots Debian 12's own kernel under QEMU, and runs outputs on it.

Linux 6.1 clears only the last segment of a program's loader, which newer kernels hide.
"""

import re
import shutil
from pathlib import Path

from harness import HOTCOLD, STRESS, run

CASES = Path(__file__).resolve().parent / "cases/rewrite"
GLIBC_LOADER = Path("/lib64/ld-linux-x86-64.so.2")
MUSL_LOADER = Path("/lib/ld-musl-x86_64.so.1")
STEPS = {"instrumented": ["instrument"], "stress": ["rewrite", *STRESS]}
KINDS = {"pie": ["-fPIE", "-pie"], "fixed": ["-no-pie"], "static": ["-static"], "static-pie": ["-fPIE", "-static-pie"]}

# Its .bss begins within a page of the file and spans many more, and the heap must begin clear of all segments.
PROGRAM = r"""
#include <stdio.h>
#include <string.h>
#include <unistd.h>
volatile char zeros[100000], data[100] = {1};
__attribute__((noinline)) int sum(volatile char *bytes, int size) {
  int total = 0;
  for (int i = 0; i < size; i++) total += bytes[i]++;
  return total;
}
int main(void) {
  char *heap = sbrk(0) == (void *)-1 ? 0 : sbrk(1 << 20);
  int grown = heap == (void *)-1 ? 0 : sum(heap, 1 << 20);
  printf("%d %d %d\n", sum(zeros, sizeof zeros), sum(data, sizeof data), grown);
}
"""

INIT = r"""
#include <stdio.h>
#include <sys/reboot.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>
int main(void) {
  struct utsname system;
  char path[200];
  uname(&system);
  printf("\n@ kernel: %s\n", system.release);
  for (FILE *list = fopen("/list", "r"); fscanf(list, "%199s", path) == 1;) {
    int status;
    printf("@ %s: ", path);
    fflush(stdout);
    if (!fork()) _exit(execl(path, path, "3", NULL));
    wait(&status);
    printf("@ status of %s: %d\n", path, status);
  }
  fflush(stdout);
  reboot(RB_POWER_OFF);
}
"""


def kernel(scratch: Path) -> Path:
    """Downloads the package, without installing it."""
    package = re.findall(r"Depends: (linux-image-\S+)", run(["apt-cache", "depends", "linux-image-cloud-amd64"]))[0]
    run(["apt-get", "download", package], scratch)
    run(["sh", "-c", "dpkg-deb --fsys-tarfile linux-image-*.deb | tar -x --wildcards './boot/vmlinuz-*'"], scratch)
    return next(scratch.glob("boot/vmlinuz-*"))


def build(scratch: Path, root: Path) -> dict[str, str]:
    """Fills the root folder. Returns the original of each program, by their paths there."""
    originals = {}

    def transform(step: str, original: Path, output: Path) -> None:
        # The profile has the same path here and there, so that the counters are mapped from it.
        profile = root / f"{output.name}.profile"
        options = ["--profile", profile] if step == "instrumented" else []
        run([HOTCOLD, *STEPS[step], original, "-o", output, *map(str, options)])

    (scratch / "program.c").write_text(PROGRAM)
    for source in [scratch / "program.c", CASES / "reads_own_program_headers.c"]:
        for kind, flags in KINDS.items():
            original = root / f"{source.stem}-{kind}"
            run(["gcc", "-O2", *flags, source, "-o", original])
            originals[str(original)] = str(original)
            for step in STEPS:
                output = root / f"{original.name}-{step}"
                transform(step, original, output)
                run(["strip", output, "-o", f"{output}-stripped"])
                originals |= {str(output): str(original), f"{output}-stripped": str(original)}

    for compiler, loader in [("gcc", GLIBC_LOADER), ("musl-gcc", MUSL_LOADER)]:
        shutil.copy(loader, root / f"{compiler}-loader-original")
        for step in STEPS:
            output = root / f"{compiler}-loader-{step}"
            transform(step, loader.resolve(), output)
            run(["strip", output, "-o", f"{output}-stripped"])
        for changed in [path for path in root.glob(f"{compiler}-loader-*") if not path.suffix]:
            program = root / f"on-{changed.name}"
            run([compiler, "-O2", scratch / "program.c", f"-Wl,--dynamic-linker={changed}", "-o", program])
            originals[str(program)] = str(root / f"on-{compiler}-loader-original")
    return originals


def archive(files: dict[str, Path]) -> bytes:
    """An initramfs, in cpio's "newc" format."""
    folders = sorted({str(folder) for name in files for folder in Path(name).parents} - {"/"})
    entries = [(name, 0o40755, b"") for name in folders]
    entries += [(name, 0o100755, path.read_bytes()) for name, path in files.items()]
    out = bytearray()
    for number, (name, mode, contents) in enumerate([*entries, ("TRAILER!!!", 0, b"")]):
        fields = [number, mode, 0, 0, 1, 0, len(contents), 0, 0, 0, 0, len(name.encode()) + 1, 0]
        for part in [f"070701{''.join(f'{field:08x}' for field in fields)}{name}\0".encode(), contents]:
            out += part
            out += bytes(-len(out) % 4)
    return bytes(out)


def check(scratch: Path) -> tuple[str, list[str]]:
    """Returns a summary, and the programs that did not do what their originals did."""
    root = scratch / "root"
    root.mkdir()
    originals = build(scratch, root)
    (scratch / "init.c").write_text(INIT)
    (scratch / "list").write_text("\n".join(originals))
    run(["gcc", "-O2", "-static", "init.c", "-o", "init"], scratch)
    files = {str(path): path for path in [*root.iterdir(), GLIBC_LOADER, Path("/lib/x86_64-linux-gnu/libc.so.6")]}
    (scratch / "initramfs").write_bytes(archive(files | {"/init": scratch / "init", "/list": scratch / "list"}))

    machine = ["qemu-system-x86_64", "-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot", "-m", "512"]
    boot = ["-kernel", str(kernel(scratch)), "-initrd", "initramfs", "-append", "console=ttyS0 loglevel=0 panic=-1"]
    said = dict(re.findall(r"@ ([^:@]+): ([^@\r\n]*)", run([*machine, *boot], scratch, 600)))
    wrong = [
        f"{Path(program).name}: status {said.get('status of ' + program)}, {said.get(program)!r}"
        for program, original in originals.items()
        if said.get("status of " + program) != "0" or not said[program] or said[program] != said.get(original)
    ]
    if not said.get("kernel", "").startswith("6.1."):
        wrong.append(f"the kernel is {said.get('kernel')}, not 6.1")
    return f"{len(originals)} programs ran on Linux {said.get('kernel')}", wrong
