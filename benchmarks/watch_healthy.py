"""Does a healthy job end under --watch --hang-timeout as it does without?

Runs each twice, and compares the status, the output and the files. Nobody may be blamed.
The scripts' quiet phases last about 6 s, so --hang-timeout must be shorter to mean anything.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor

from common import table

from support import cases


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="scripts or folders (default: all)")
    parser.add_argument("--jobs", type=int, default=1, help="how many to run at once")
    parser.add_argument("--stall", type=float, default=2)
    parser.add_argument("--hang-timeout", type=float, default=4)
    parser.add_argument("--limit", type=float, default=300, help="seconds for one job")
    parser.add_argument("--verbose", action="store_true", help="show each watched job's output")
    arguments = parser.parse_args()
    times = {name: getattr(arguments, name) for name in ("stall", "hang_timeout", "limit")}
    unharmed = []

    def measure(case):
        if case.lacks():
            return None
        return [cases.run(case, watch=watch, **times) for watch in (True, False)]

    def row(case, outcomes):
        if not outcomes:
            return case.name, "skipped", "", case.lacks()
        if arguments.verbose:
            print(outcomes[0].stdout, outcomes[0].stderr, sep="", file=sys.stderr)
        harms = cases.harms(case, *outcomes)
        unharmed.append(not harms)
        seconds = ", ".join(f"{outcome.seconds:.0f}" for outcome in outcomes)
        return case.name, "harmed" if harms else "same", seconds, "; ".join(harms)

    chosen = cases.select(cases.HEALTHY, arguments.names)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        rows = map(row, chosen, pool.map(measure, chosen))
        table(["Script", "Watched", "Seconds with, without", "Amiss"], rows)
    print(f"{sum(unharmed)} of {len(unharmed)} are the same, with nobody blamed.")
    return int(not all(unharmed))


if __name__ == "__main__":
    sys.exit(main())
