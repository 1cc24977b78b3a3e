"""Builds a seed's program, and compares it with its instrumented, optimized and stress-mode outputs."""

import collections
import json
import os
import re
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

from harness import FAILED_CHECK, HOTCOLD, STRESS, Failed, attempt, complete

from .program import MARK, Program
from .toolchain import build_support, choose_toolchain

TRAINING, OTHER_INPUT = "0", "1"
SECONDS = 60
# More programs than this share that fail without hotcold mean that the generator is at fault.
MOST_BAD_ORIGINALS = 0.03
# What the compilers and mold add to the symbol of code that belongs to a function but is not its entry.
PART = re.compile(r"\.(cold|eh|__part)|^__cfi_|\$")


class Fault(Exception):
    def __init__(self, kind: str, detail: str) -> None:
        super().__init__(f"{kind}: {detail}")
        self.kind, self.detail = kind, detail


class BadOriginal(Fault):
    """The compilers and linkers have faults too. Such a program is no oracle."""


class Trial:
    def __init__(self, support: Path, seed: int) -> None:
        self.support, self.folder, self.random = support, support / str(seed), Random(seed)
        self.toolchain = choose_toolchain(self.random)
        self.commands: list[str] = []
        self.counts: collections.Counter[str] = collections.Counter()

    def must(self, step: str, command: list[str]) -> subprocess.CompletedProcess[str]:
        self.commands.append(shlex.join(command))
        try:
            return complete(command, self.folder, SECONDS)
        except (Failed, subprocess.TimeoutExpired) as failure:
            raise Fault(f"{step} {FAILED_CHECK if FAILED_CHECK in str(failure) else 'failed'}", str(failure)) from None

    def invocation(self, file: str, argument: str) -> list[str]:
        return [str(self.support / "host")] * (self.toolchain.form == "shared") + [f"./{file}", argument]

    def build(self) -> dict[str, int]:
        """Returns the addresses of the generated functions, which stripping does not change."""
        source = "main.cpp" if self.toolchain.is_cpp else "main.c"
        (self.folder / source).write_text(Program(self.random, self.toolchain).write())
        self.must("the compiler", self.toolchain.command(source, "original", self.support))
        symbols = re.findall(rf"^(\w+) [tTW] (\S*{MARK}\S*)$", self.must("nm", ["nm", "original"]).stdout, re.MULTILINE)
        if self.toolchain.is_stripped:
            self.must("strip", ["strip", "original"])
        return {name: int(address, 16) for address, name in symbols if not PART.search(name)}

    def compare(self, file: str, argument: str, expected: str) -> None:
        command = self.invocation(file, argument)
        self.commands.append(shlex.join(command))
        try:
            done = attempt(command, self.folder, SECONDS)
        except subprocess.TimeoutExpired:
            raise Fault(f"{file} does not end", f"in {SECONDS} s") from None
        if done.returncode:
            raise Fault(f"{file} crashes", f"exit {done.returncode} {done.stderr.strip()[-200:]}")
        if done.stdout != expected:
            wrong = sorted(set(done.stdout.splitlines()) - set(expected.splitlines()))
            raise Fault(f"{file} prints something else", ", ".join(wrong))

    def may_stay(self, reason: str) -> bool:
        """A retpoline's thunk overwrites its return address, which is all that shows of such a call or computed goto."""
        return self.toolchain.has_retpolines and ("return address" in reason or "used as a value" in reason)

    def require_copies(self, functions: dict[str, int], rewrite: subprocess.CompletedProcess[str]) -> None:
        # A function that only one other jumps to is copied as a part of that, so its first instruction is sought.
        listed = re.findall(r"^function .* at (0x\w+), entered", rewrite.stderr, re.MULTILINE)
        listed += re.findall(r"^ {6,}([0-9a-f]+)  ", rewrite.stderr, re.MULTILINE)
        copied = {int(address, 16) for address in listed}
        # A summary calls a function by any of its symbols, or by its address.
        addresses = functions | {hex(address): address for address in functions.values()}
        skipped = json.loads(rewrite.stdout)["skipped"]
        reasons = {addresses.get(entry["function"]): entry["reason"] for entry in skipped}
        for address, name in {address: name for name, address in functions.items()}.items():
            reason = reasons.get(address, "no reason is given")
            if address not in copied and not self.may_stay(reason):
                raise Fault(f"not copied, as {re.sub('0x[0-9a-f]+', 'X', reason)}", f"{name} at {address:#x}")
            self.counts["functions copied" if address in copied else "left alone for their retpolines"] += 1

    def run(self) -> None:
        try:
            functions = self.build()
            trained, other = (
                self.must("the original", self.invocation("original", argument)).stdout
                for argument in (TRAINING, OTHER_INPUT)
            )
        except Fault as fault:
            raise BadOriginal(fault.kind, fault.detail) from None

        def transform(step: str, output: str, *options: str) -> subprocess.CompletedProcess[str]:
            return self.must(
                step, [HOTCOLD, step, "original", "--profile", "profile", "-o", output, "--json", *options]
            )

        transform("instrument", "instrumented")
        self.compare("instrumented", TRAINING, trained)
        strategy = self.random.choice(["profile2", "profile2", "random2"])
        calls = json.loads(transform("rewrite", "optimized", "--split-strategy", strategy).stdout)["calls"]
        self.counts.update(f"programs with {lever} calls" for lever in ("inlined", "promoted") if calls[lever])
        self.compare("optimized", OTHER_INPUT, other)
        listing = ["--print-split", *(f"--print-only={address:#x}" for address in functions.values())]
        stress = transform("rewrite", "stressed", *STRESS, *listing)
        self.compare("stressed", OTHER_INPUT, other)
        # This comes last, or the profile would know the other input.
        self.compare("instrumented", OTHER_INPUT, other)
        self.require_copies(functions, stress)


def try_seeds(folder: Path, seeds: range, keep: bool = False) -> str:
    """Returns a summary, or raises `Failed` with each seed that shows a fault."""
    build_support(folder)

    def try_seed(seed: int) -> Fault | collections.Counter[str]:
        trial = Trial(folder, seed)
        trial.folder.mkdir(exist_ok=True)
        (trial.folder / "profile").unlink(missing_ok=True)
        try:
            trial.run()
        except Fault as fault:
            return fault
        finally:
            if keep:
                (trial.folder / "commands").write_text("\n".join([*trial.commands, ""]))
            else:
                shutil.rmtree(trial.folder)
        return trial.counts

    results: dict[int, Fault | collections.Counter[str]] = {}
    bad: dict[int, Fault] = {}
    batch = seeds
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        # Later seeds take the places of bad originals.
        while batch and len(bad) <= MOST_BAD_ORIGINALS * len(seeds):
            for seed, result in zip(batch, pool.map(try_seed, batch)):
                if isinstance(result, BadOriginal):
                    bad[seed] = result
                else:
                    results[seed] = result
            batch = range(batch.stop, batch.stop + len(seeds) - len(results))
    if batch:
        raise Failed(describe(bad, "fail without hotcold"))
    if faults := {seed: result for seed, result in results.items() if isinstance(result, Fault)}:
        raise Failed(describe(faults, f"of {len(results)} programs show a fault"))
    counts = sum((result for result in results.values() if not isinstance(result, Fault)), collections.Counter[str]())
    counts["more that fail without hotcold"] = len(bad)
    return "; ".join([f"{len(results)} programs agree", *(f"{n} {what}" for what, n in sorted(counts.items()))])


def describe(faults: dict[int, Fault], what: str) -> str:
    kinds = collections.Counter(fault.kind for fault in faults.values())
    lines = [f"{len(faults)} {what}; in tests/, `python3 -m generator FOLDER SEED` keeps one"]
    lines += [f"  {count}: {kind}" for kind, count in kinds.most_common()]
    return "\n".join(lines + [f"  seed {seed}: {fault}" for seed, fault in faults.items()])
