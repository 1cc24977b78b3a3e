"""Races real programs optimized from clock samples against the same from exact counts. Needs root and Debian 12.

    bench/run sampled [--rounds N] [--frequency N] [--runs N] [WORKLOAD...]
    bench/run sampled --reading [--rounds N] [WORKLOAD...]

The workloads, $WORKLOADS and $HOTCOLD are those of `workloads`.
"""

import json

from workloads import WORK, WORKLOADS, command_for, optimize, prepare, race, shell

from harness import HOTCOLD, argument_parser, chosen, elapsed, spread


def gain(name: str, rounds: int, frequency: int | None, runs: int) -> dict[str, object]:
    target, training = WORKLOADS[name].target, command_for(WORKLOADS[name], "train")
    rate = f"--frequency {frequency}" if frequency else ""
    profiles = [f"{name}.samples.{run}" for run in range(runs)]
    records = [
        f"{HOTCOLD} record {target} --profile {profile} --clock {rate} --json -- {training}" for profile in profiles
    ]
    samples = sum(json.loads(shell(record))["samples"] for record in records)
    shell(f"{HOTCOLD} merge -o {name}.samples {' '.join(profiles)}")
    shell(f"{HOTCOLD} rewrite {target} --profile {name}.samples -o {name}.sampled")
    optimize("hotcold", name, "")
    results = race(name, ["sampled", "hotcold"], rounds, alone=False)
    return {"samples": samples, "sampled": results["sampled"], "counted": results["hotcold"]}


def reading(name: str, rounds: int) -> dict[str, object]:
    """The least, median and most seconds that each tool takes to turn one perf.data into its own profile."""
    target = WORKLOADS[name].target
    shell(f"perf record -o {name}.perf -e cpu-clock:u -F 20000 {command_for(WORKLOADS[name], 'train')}")
    commands = {
        "hotcold_s": f"{HOTCOLD} merge --file {target} -o {name}.perf.profile {name}.perf",
        "perf2bolt_s": f"perf2bolt-22 {target} --allow-stripped --basic-events -p {name}.perf -o {name}.perf.fdata",
    }
    times: dict[str, list[float]] = {tool: [] for tool in commands}
    for _ in range(rounds):
        for tool, command in commands.items():
            times[tool].append(elapsed(command, WORK))
    return {tool: [round(pick, 3) for pick in spread(each)] for tool, each in times.items()}


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--reading", action="store_true", help="time the reading of perf.data beside perf2bolt instead")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--frequency", type=int, help="samples a second, if not record's default")
    parser.add_argument("--runs", type=int, default=1, help="how many training runs to sample and merge")
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    arguments = parser.parse_args()
    names = chosen(parser, arguments.workloads, WORKLOADS)
    prepare()
    for name in names:
        if arguments.reading:
            figures = reading(name, arguments.rounds)
        else:
            figures = gain(name, arguments.rounds, arguments.frequency, arguments.runs)
        print(json.dumps({"workload": name, **figures}), flush=True)
