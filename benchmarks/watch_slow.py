"""Does --watch give a slow job the one finding that explains it, and the loader's true share?

Runs `tests/cases/slow.py` with seeded random ranks, onsets and strengths. The right findings are
model-labelled. The loader's share is compared with the script's own stopwatch.
"""

import argparse
import json
import random
import statistics
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from common import table

from support import cases
from support.cases import GRADES, PARTLY, RIGHT, SILENT, WRONG

STEP_TIME = 0.05
TOLERANCE = 0.02
LOADER = ("loader-bound",)


@dataclass(frozen=True)
class Kind:
    cause: str
    codes: tuple[str, ...]  # any one of them; none for a healthy job
    workers: tuple[int, ...] = (0, 1)
    on_one_rank: bool = False
    names_it: bool = False  # whether the finding must name that rank
    blameless: bool = False  # whether it must name none


KINDS = {
    "healthy": Kind("none", ()),
    "own-work": Kind("own-work", ()),
    "decode": Kind("decode", LOADER, workers=(0,)),
    "decode-in-workers": Kind("decode", LOADER, workers=(1,)),
    "read": Kind("read", LOADER, workers=(0,)),
    "read-in-workers": Kind("read", LOADER, workers=(1, 2)),
    "workers-queue": Kind("decode", (*LOADER, "cpu-starved"), workers=(3, 4)),
    "one-loader": Kind("read", (*LOADER, "slow-rank"), on_one_rank=True, names_it=True),
    "late": Kind("late", ("slow-rank",), on_one_rank=True, names_it=True),
    "uneven": Kind("uneven", ("uneven-steps",), blameless=True),
    "gc": Kind("gc", ("long-pauses",)),
    "checkpoint": Kind("checkpoint", ("long-pauses",), on_one_rank=True),
    "neighbours": Kind("neighbours", ("cpu-starved",), workers=(0,)),
}


@dataclass(frozen=True)
class Instance:
    name: str
    rank: int | None
    case: cases.Case


def draw(name: str, number: int, arguments: argparse.Namespace) -> Instance:
    kind, chance = KINDS[name], random.Random(f"{arguments.seed} {name} {number}")
    rank = chance.randrange(arguments.ranks) if kind.on_one_rank else None
    onset, strength = chance.uniform(*arguments.onset), chance.uniform(*arguments.strength)
    if not kind.codes:
        onset = strength = 0
    struck_steps = arguments.seconds / (STEP_TIME * (1 + strength))
    options = {
        "rank": rank,
        "onset": round(onset, 3),
        "strength": round(strength, 3),
        "workers": chance.choice(kind.workers),
        "steps": round(struck_steps / (1 - onset)),
        "step-time": STEP_TIME,
        "seed": number,
    }
    words = [f"--{key}={value}" for key, value in options.items() if value is not None]
    case = cases.Case("slow", ranks=arguments.ranks, arguments=(kind.cause, *words))
    return Instance(name, rank, case)


def grade(instance: Instance, outcome: cases.Outcome, loaded: bool) -> tuple[str, str]:
    kind, script = KINDS[instance.name], instance.case.script
    crowded = loaded and cases.CROWDED not in kind.codes
    findings = outcome.findings if crowded else outcome.report.get("findings", [])
    codes = sorted({found["code"] for found in findings})
    for found in findings:
        blamed = set(found["ranks"])
        if instance.rank is not None:
            blamed -= {instance.rank}
        elif not kind.blameless and found["code"] != "slow-rank" and kind.codes:
            continue  # the cause struck every rank
        if blamed:
            return WRONG, f"{found['code']} blames {sorted(blamed)}"
    if outcome.status != 0:
        return PARTLY, f"the status is {outcome.status}"
    if not codes:
        return (SILENT, "no finding") if kind.codes else (RIGHT, "")
    if len(codes) > 1 or codes[0] not in kind.codes:
        return PARTLY, f"it found {', '.join(codes)}"
    if kind.names_it and not any(found["ranks"] for found in findings):
        return PARTLY, "no rank"
    source = script.read_text().splitlines()
    lines = [n for n, line in enumerate(source, 1) if line.endswith(f"# CULPRIT {kind.cause}")]
    needs_line = lines and codes != [cases.CROWDED]
    if needs_line and not any(cases.shows(found, script, lines) for found in findings):
        return PARTLY, f"no {script.name}:{lines[0]}"
    return RIGHT, ""


def loader_shares(outcome: cases.Outcome) -> tuple[float | None, float | None]:
    """The mean over ranks: by the script's stopwatch, and by the report."""
    lines = [json.loads(line) for line in outcome.stdout.splitlines() if line.startswith("{")]
    stopwatch = statistics.mean(line["loader"] for line in lines) if lines else None
    return stopwatch, (outcome.report.get("time") or {}).get("loader")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(KINDS)} (default: all)")
    parser.add_argument("--jobs", type=int, default=1, help="how many to run at once")
    parser.add_argument("--runs", type=int, default=20, help="of each")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=20, help="from the onset to the end")
    between = {"type": float, "nargs": 2, "metavar": ("LOW", "HIGH")}
    parser.add_argument("--onset", **between, default=(0, 0.5), help="0.95: the last twentieth")
    parser.add_argument("--strength", **between, default=(0.5, 2), help="9 loses 90%% of the time")
    parser.add_argument("--loaded", action="store_true", help="cpu-starved is true of any run")
    parser.add_argument("--verbose", action="store_true", help="show each job's output")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(KINDS):
        parser.error(f"no such cause: {', '.join(sorted(unknown))}")
    names = arguments.names or list(KINDS)
    instances = [draw(name, n, arguments) for name in names for n in range(arguments.runs)]
    counts: dict[str, Counter[str]] = {name: Counter() for name in names}
    limit = 120 + 5 * arguments.seconds / (1 - max(arguments.onset))

    def measure(instance):
        return cases.run(instance.case, stall=60, hang_timeout=120, limit=limit)

    def row(instance, outcome):
        if arguments.verbose:
            print(outcome.stdout, outcome.stderr, sep="", file=sys.stderr)
        result, flaw = grade(instance, outcome, arguments.loaded)
        stopwatch, reported = shares = loader_shares(outcome)
        counts[instance.name][result] += 1
        counts[instance.name]["close"] += (
            None not in shares and abs(stopwatch - reported) <= TOLERANCE
        )
        percents = ("none" if share is None else f"{share:.1%}" for share in shares)
        return instance.name, " ".join(instance.case.arguments), result, *percents, flaw

    with ThreadPoolExecutor(arguments.jobs) as pool:
        rows = map(row, instances, pool.map(measure, instances))
        table(["Cause", "slow.py", "Grade", "Loader by stopwatch", "By report", "Amiss"], rows)
    table(
        ["Cause", "Runs", *map(str.capitalize, GRADES), f"Loader within {TOLERANCE:.0%}"],
        ([name, arguments.runs, *(n[g] for g in GRADES), n["close"]] for name, n in counts.items()),
    )
    return int(any(min(n[RIGHT], n["close"]) < arguments.runs for n in counts.values()))


if __name__ == "__main__":
    sys.exit(main())
