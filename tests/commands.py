"""What the long checks share: the executable under test, and a way to run a command that must succeed."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOTCOLD = os.environ.get("HOTCOLD", str(ROOT / "target/release/hotcold"))
STRESS = ["--all-functions", "--split-strategy", "all"]
# A function that fails the checker is left alone and hotcold goes on, so only these words show the fault.
FAILED_CHECK = "failed its check"


class Failed(Exception):
    pass


def attempt(
    command: Sequence[str | Path], cwd: Path | None = None, seconds: float | None = None
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        check=False,
        cwd=cwd,
        timeout=seconds,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )


def complete(
    command: Sequence[str | Path], cwd: Path | None = None, seconds: float | None = None
) -> subprocess.CompletedProcess[str]:
    done = attempt(command, cwd, seconds)
    if done.returncode:
        raise Failed(f"exit {done.returncode} from {command[0]}: {(done.stderr or done.stdout).strip()[-600:]}")
    for said in (done.stderr, done.stdout):
        if (at := said.find(FAILED_CHECK)) >= 0:
            raise Failed(f"{command[0]} said: {said[max(at - 150, 0) : at + 300].strip()}")
    return done


def run(command: Sequence[str | Path], cwd: Path | None = None, seconds: float | None = None) -> str:
    return complete(command, cwd, seconds).stdout
