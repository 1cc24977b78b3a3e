"""Counts how often `hotcold compare` claims a difference between a file and itself.

    bench/run false-claims TRIES FILE [OPTION...] -- COMMAND...

$HOTCOLD is the executable.
"""

import json
import statistics
import sys

from harness import HOTCOLD, run


def main() -> None:
    if "--" not in sys.argv[3:]:
        sys.exit(__doc__)
    tries, file, *rest = sys.argv[1:]
    command = [HOTCOLD, "compare", file, file, "--json", *rest]
    results = [json.loads(run(command))["results"][0] for _ in range(int(tries))]
    claims = sum(result["verdict"] != "cannot tell" for result in results)
    margin = statistics.median(result["interval"][1] / result["speedup"] - 1 for result in results)
    print(f"{claims} of {tries} tries claim a difference; the median interval is ±{margin:.1%}")
