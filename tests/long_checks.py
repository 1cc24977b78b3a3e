#!/usr/bin/env python3
"""The checks that take too long for every commit.

    tests/long_checks.py [--sample] [CHECK...]

With no CHECK, all run. --sample takes a seeded part of each that is large.
$HOTCOLD names the executable. The checks of real programs need root.
"""

import collections
import json
import os
import random
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import old_kernel
from generator.trial import try_seeds
from harness import HOTCOLD, ROOT, STRESS, Failed, argument_parser, chosen, run

LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")
POSTGRES = "/usr/lib/postgresql/15/bin"
REFUSAL = re.compile(r": (cannot be rewritten safely: .*|past a limit: .*)$")


def is_x86_64_elf(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.read(20)
    return header[:5] == b"\x7fELF\x02" and header[18:] == b"\x3e\0"


def system_files(scratch: Path, sample: bool) -> str:
    """Instruments every installed file and rewrites it in the stress mode. None is run."""
    files = sorted(path for top in ("/usr/bin", "/usr/lib") for path in Path(top).rglob("*") if is_x86_64_elf(path))
    if sample:
        files = random.Random(1).sample([file for file in files if file.stat().st_size < 4 << 20], 150)
    refusals: collections.Counter[str] = collections.Counter()
    skips: collections.Counter[str] = collections.Counter()
    faults = []
    rewritten = code = copied = 0
    for file in files:
        try:
            run([HOTCOLD, "instrument", file, "-o", scratch / "out", "--profile", scratch / "profile"])
            summary = json.loads(run([HOTCOLD, "rewrite", file, "-o", scratch / "out", "--json", *STRESS]))
        except Failed as failure:
            if refusal := REFUSAL.search(str(failure)):
                refusals[refusal[1]] += 1
            else:
                faults.append(str(failure))
            continue
        finally:
            for name in ("out", "profile"):
                (scratch / name).unlink(missing_ok=True)
        rewritten += 1
        code += summary["code_bytes"]
        copied += summary["code_bytes_rewritten"]
        skips.update(re.sub("0x[0-9a-f]+", "X", skipped["reason"]) for skipped in summary["skipped"])
    lines = [f"{rewritten} of {len(files)} files rewritten, with {copied / code:.2%} of their functions' bytes"]
    lines += [f"  {count} files: {reason}" for reason, count in refusals.most_common()]
    lines += [f"  {count} functions: {reason}" for reason, count in skips.most_common()]
    if faults:
        raise Failed("\n".join(faults + lines))
    return "\n".join(lines)


def csmith_program(scratch: Path, seed: int) -> bool:
    """Returns whether the program was compared; some never end."""
    choose = random.Random(seed).choice
    flags = [choose(["gcc", "clang-22"]), choose(["-O0", "-O1", "-O2", "-O3", "-Os"])]
    flags += choose([["-fPIE", "-pie"], ["-fno-pie", "-no-pie"]]) + choose([["-s"], ["-Wl,--emit-relocs"]])
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        run(["csmith", "--seed", str(seed), "-o", "main.c"], folder)
        run([*flags, "-w", "-I/usr/include/csmith", "main.c", "-o", "original"], folder)
        try:
            expected = run(["./original"], folder, seconds=0.3)
        except (subprocess.TimeoutExpired, Failed):
            return False
        steps = [["instrument"], ["rewrite"], ["rewrite", *STRESS], ["rewrite", "--split-strategy", "random2"]]
        for step in steps:
            try:
                run([HOTCOLD, *step, "original", "--profile", "profile", "-o", "changed"], folder)
                if run(["./changed"], folder, seconds=60) != expected:
                    raise Failed("another checksum")
            except Failed as failure:
                raise Failed(f"seed {seed}, {' '.join(flags + step)}: {failure}") from None
    return True


def csmith(scratch: Path, sample: bool) -> str:
    wanted, compared, tried = 20 if sample else 1000, 0, 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        while compared < wanted:
            seeds = range(tried, tried + wanted - compared)
            compared += sum(pool.map(lambda seed: csmith_program(scratch, seed), seeds))
            tried = seeds.stop
    return f"{compared} programs agree; {tried - compared} more did not end by themselves"


def generated(scratch: Path, sample: bool) -> str:
    return try_seeds(scratch, range(60 if sample else 5000))


def mutants(scratch: Path, sample: bool) -> str:
    """Runs the tests that damage outputs at random, with more mutants of each output."""
    tests = ["cargo", "test", "--quiet", "--release", "--workspace", "--test", "command", "mutants::"]
    log = run(["env", f"MUTANTS={50 if sample else 500}", *tests, "--", "--show-output"], ROOT)
    tally: collections.Counter[str] = collections.Counter()
    for count, outcome in re.findall(r"^mutants: (\d+) (.*)$", log, re.MULTILINE):
        tally[outcome] += int(count)
    if tally.total() < (1000 if sample else 10_000):
        raise Failed(f"only {tally.total()} mutants were tried")
    return "\n".join([f"{tally.total()} mutants", *(f"  {count}: {outcome}" for outcome, count in tally.most_common())])


def compare_modes(scratch: Path, targets: list[Path], script: str, digest: Callable[[str], str] = str) -> str:
    """Runs a script on the originals, and then with each kind of output bound over them."""
    scratch.chmod(0o755)
    targets = [target.resolve() for target in targets]

    def behaviour(mounts: str) -> str:
        work = scratch / "work"
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir()
        work.chmod(0o777)
        return digest(run(["unshare", "--mount", "bash", "-ec", mounts + script], work))

    expected = behaviour("")
    if not expected.strip():
        raise Failed("the original printed nothing")
    shares = []
    for mode, step in [("instrumented", ["instrument"]), ("optimized", ["rewrite"]), ("stress", ["rewrite", *STRESS])]:
        mounts = ""
        for target in targets:
            output, profile = scratch / target.name, scratch / f"{target.name}.profile"
            summary = json.loads(run([HOTCOLD, *step, target, "--profile", profile, "-o", output, "--json"]))
            profile.chmod(0o666)
            mounts += f"mount --bind {shlex.quote(str(output))} {shlex.quote(str(target))}; "
            if mode == "optimized":
                shares.append(f"{target.name} {summary['executed_share']:.4f}")
        got = behaviour(mounts)
        if got != expected:
            raise Failed(f"{mode}: these lines differ: {set(got.splitlines()) ^ set(expected.splitlines())}")
    return f"same in all modes; executed share: {', '.join(shares)}; last line: {expected.splitlines()[-1][:70]}"


def python(scratch: Path, sample: bool) -> str:
    network = "ftplib httplib httpservers imaplib nntplib poplib smtpd smtplib smtpnet socket socketserver ssl"
    network += " telnetlib urllib2 urllib2_localnet urllib2net urllibnet xmlrpc xmlrpc_net docxmlrpc asyncio"
    tests = "test_re test_exceptions test_json" if sample else "-x " + " ".join(f"test_{n}" for n in network.split())

    def verdicts(log: str) -> str:
        found = re.findall(r"\] (test\S+) (passed|failed|skipped|crashed|timed out|run no tests)", log)
        counts = collections.Counter(verdict for _, verdict in found)
        return "\n".join([*sorted(" ".join(pair) for pair in found), str(sorted(counts.items()))] if found else [])

    # Its own network namespace keeps the remaining tests on the loopback interface.
    suite = f"ip link set lo up; /usr/bin/python3.11 -m test -j8 --timeout 900 {tests} || true"
    return compare_modes(scratch, [Path("/usr/bin/python3.11")], f"unshare --net sh -c '{suite}'", verdicts)


def postgres(scratch: Path, sample: bool) -> str:
    script = f"""
        as() {{ setpriv --reuid postgres {POSTGRES}/"$@"; }}
        as initdb -D data > /dev/null
        as pg_ctl -D data -o "-c listen_addresses= -k $PWD -F" -w -l log start > /dev/null
        trap 'as pg_ctl -D data -w stop > /dev/null' EXIT
        export PGHOST=$PWD PGUSER=postgres
        as pgbench -i -q 2> /dev/null
        as pgbench -c 4 -j 2 -t {200 if sample else 3000} --random-seed 1 | grep -E 'actually processed|failed'
        as psql -At -c 'SELECT 1 / (bid - 1) FROM pgbench_branches' 2>&1 || true
        as psql -At -c 'SELECT count(*), (SELECT sum(abalance) FROM pgbench_accounts) = sum(delta) FROM pgbench_history'
    """
    return compare_modes(scratch, [Path(POSTGRES, "postgres")], script)


def executable(name: str) -> Path:
    found = shutil.which(name)
    if found is None:
        raise Failed(f"{name} is not installed")
    return Path(found)


def node(scratch: Path, sample: bool) -> str:
    script = f"node --expose-gc {shlex.quote(str(ROOT / 'tests/programs/exercise.js'))}"
    return compare_modes(scratch, [executable("node"), *LIBRARIES.glob("libnode.so.*")], script)


def openssl(scratch: Path, sample: bool) -> str:
    script = """
        seq 300000 > data
        for digest in md5 sha1 sha256 sha512 sha3-256 blake2b512 sm3; do /usr/bin/openssl dgst -$digest data; done
        for cipher in aes-128-cbc aes-256-ctr chacha20 camellia-128-cbc des-ede3-cbc; do
            /usr/bin/openssl enc -$cipher -pbkdf2 -nosalt -k secret -in data | cksum
        done
        for key in rsa:2048 ed25519 'ec -pkeyopt ec_paramgen_curve:P-256'; do
            /usr/bin/openssl req -x509 -newkey $key -nodes -subj /CN=test -keyout key -out cert 2> /dev/null
            /usr/bin/openssl verify -check_ss_sig -CAfile cert cert
        done
    """
    return compare_modes(scratch, [Path("/usr/bin/openssl"), LIBRARIES / "libcrypto.so.3"], script)


def libc(scratch: Path, sample: bool) -> str:
    inputs, cases = ROOT / "bench/programs/inputs", ROOT / "tests/cases/rewrite"
    script = f"""
        for name in exception_nested_rethrow.cpp thread_cancel_unwinds.cpp signal_unwinds_from_any_instruction.c \\
                longjmp_returns_twice.c context_on_small_stacks.c fork_and_leave_abruptly.c backtrace_depth.c; do
            gcc -O2 -Wl,-z,now {shlex.quote(str(cases))}/$name -lstdc++ -o case && ./case 5 || echo "exit $?"
        done
        seq 200000 | sort -r | sed 's/\\(.\\)\\1/x/' | awk '{{ printf "%5.2f %s\\n", NR / 7, $0 }}' | cksum
        clang++-22 -O1 -w -S -o - {shlex.quote(str(inputs))}/measure.cpp | cksum
        PYTHONHASHSEED=0 /usr/bin/python3.11 {shlex.quote(str(inputs))}/measure.py
    """
    names = ["libc.so.6", "libm.so.6", "libstdc++.so.6", "libgcc_s.so.1", "ld-linux-x86-64.so.2"]
    return compare_modes(scratch, [LIBRARIES / name for name in names], script)


def rustc(scratch: Path, sample: bool) -> str:
    sysroot = Path(run(["rustc", "--print", "sysroot"]).strip())
    package = "hotcold-profile" if sample else "hotcold"
    script = f"""
        export SOURCE_DATE_EPOCH=0  # C dependencies record the time of their build
        export CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=0 CARGO_TARGET_DIR=$PWD
        cargo build --quiet --offline --manifest-path {shlex.quote(str(ROOT))}/Cargo.toml --package {package}
        cksum debug/*hotcold* | grep -v '\\.d$'
    """
    return compare_modes(scratch, [sysroot / "bin/rustc", *sysroot.glob("lib/librustc_driver-*.so")], script)


def itself(scratch: Path, sample: bool) -> str:
    copy = scratch / "copy" / "hotcold"
    copy.parent.mkdir()
    shutil.copy(HOTCOLD, copy)
    script = f"""
        {copy} instrument /usr/bin/python3.11 -o counting --profile profile
        {copy} rewrite /usr/bin/python3.11 -o stress {" ".join(STRESS)}
        {copy} check counting stress 2>&1 || true
        cksum counting stress
    """
    return compare_modes(scratch, [copy], script, lambda text: re.sub(r"hotcold: \w+ing.*\n", "", text))


def debian_kernel(scratch: Path, sample: bool) -> str:
    summary, wrong = old_kernel.check(scratch)
    if wrong:
        raise Failed("\n".join([summary, *wrong]))
    return summary


def large_program(functions: int, steps: int) -> str:
    """Assembly for a program whose functions each have two blocks a step."""
    lines = [".text", ".globl main", "main: .cfi_startproc", "xor %eax, %eax"]
    lines += [f"call f{n}" for n in range(functions)] + ["and $63, %eax", "or $64, %eax", "ret", ".cfi_endproc"]
    for n in range(functions):
        lines += [f"f{n}: .cfi_startproc"]
        for step in range(steps):
            lines += [f"lea {step}(%rax,%rax,2), %eax", f"test ${1 << step % 11}, %eax", "jz 1f", "ror %eax", "1:"]
        lines += ["ret", ".cfi_endproc"]
    return "\n".join([*lines, '.section .note.GNU-stack,"",@progbits', ""])


def scale(scratch: Path, sample: bool) -> str:
    """Prints the cost at a size and at ten times that size."""
    lines = []
    sizes = [(1, 5_000), (1, 50_000)] + ([(13_000, 2)] if sample else [(132_000, 2), (1_320_000, 2)])
    for functions, steps in sizes:
        (scratch / "main.s").write_text(large_program(functions, steps))
        run(["gcc", "main.s", "-o", "original"], scratch)
        costs = []
        for step in [["instrument"], ["rewrite"], ["rewrite", *STRESS]]:
            hotcold = [HOTCOLD, *step, "original", "--profile", "profile", "-o", "changed"]
            run(["time", "-f", "%e s %M KiB", "-o", "cost", *hotcold], scratch)
            costs.append((scratch / "cost").read_text().strip())
            if subprocess.call(scratch / "changed") != subprocess.call(scratch / "original"):
                raise Failed(f"{functions} functions: another exit status after {step}")
        lines.append(f"  {functions} functions of {2 * steps} blocks: {'; '.join(costs)}")
    return "\n".join(["instrument; rewrite; stress", *lines])


def main() -> int:
    everything = [system_files, csmith, generated, python, postgres, node, openssl, libc, rustc, itself]
    everything += [mutants, debian_kernel, scale]
    checks = {check.__name__: check for check in everything}
    parser = argument_parser(__doc__)
    parser.add_argument("--sample", action="store_true")
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=", ".join(checks))
    arguments = parser.parse_args()
    names = chosen(parser, arguments.checks, checks)
    failed = 0
    for name in names:
        start = time.monotonic()
        with tempfile.TemporaryDirectory() as scratch:
            try:
                result = "ok    " + name + ": " + checks[name](Path(scratch), arguments.sample)
            except Failed as failure:
                failed += 1
                result = f"FAIL  {name}: {failure}"
        print(f"{result} ({time.monotonic() - start:.0f} s)", flush=True)
    print(f"{len(names) - failed} passed, {failed} failed")
    return min(failed, 1)


if __name__ == "__main__":
    sys.exit(main())
