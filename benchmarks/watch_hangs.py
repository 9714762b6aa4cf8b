"""Does --watch name the cause of the hangs and crashes that users report?

Runs `tests/cases/hangs/` and `tests/cases/reports/`, and grades each verdict against its
model-labelled answer. A right one has the code, the culprits, the marked line and the words.
"""

import argparse
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from common import table

from support import cases
from support.reported import REPORTS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="scripts or folders (default: all)")
    parser.add_argument("--jobs", type=int, default=1, help="how many to run at once")
    parser.add_argument("--stall", type=float, default=10)
    parser.add_argument("--hang-timeout", type=float, default=20)
    parser.add_argument("--limit", type=float, default=120, help="seconds for one job")
    parser.add_argument("--verbose", action="store_true", help="show each job's stderr")
    arguments = parser.parse_args()
    times = {name: getattr(arguments, name) for name in ("stall", "hang_timeout", "limit")}
    counts: dict[str, Counter[str]] = {}

    def measure(case):
        return None if case.lacks() else cases.run(case, **times)

    def row(case, outcome):
        if not outcome:
            return case.name, "skipped", "", "", case.lacks()
        if arguments.verbose:
            print(outcome.stderr, file=sys.stderr)
        grade, flaws = cases.grade(case, outcome)
        counts.setdefault(case.script.parent.name, Counter())[grade] += 1
        return case.name, grade, outcome.status, f"{outcome.seconds:.0f}", flaws

    chosen = cases.select(cases.HANGS + REPORTS, arguments.names)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        rows = map(row, chosen, pool.map(measure, chosen))
        table(["Script", "Grade", "Status", "Seconds", "Amiss"], rows)
    table(
        ["Folder", "Run", *map(str.capitalize, cases.GRADES)],
        (
            [name, n.total(), *(f"{n[g]} ({n[g] / n.total():.0%})" for g in cases.GRADES)]
            for name, n in counts.items()
        ),
    )
    return int(any(n[cases.RIGHT] < n.total() for n in counts.values()))


if __name__ == "__main__":
    sys.exit(main())
