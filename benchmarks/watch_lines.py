"""Are the shares of the record's `lines` those of the script's own stopwatch?

Runs tests/cases/lines.py, whose steps sleep, compute in Python, and hold the GIL in a C call.
"""

import argparse
import json
import sys

from common import scratch, table

from support import cases, local

TOLERANCE = 0.05


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="of steps, in each run")
    parser.add_argument("--parts", type=float, nargs="+", default=(200, 50, 10, 2), help="in ms")
    arguments = parser.parse_args()
    errors = []

    def row(part: float) -> list[str]:
        with scratch() as folder:
            command = [sys.executable, cases.FOLDER / "lines.py", arguments.seconds, part]
            flags = ["--per-node", 1, "--report", folder / "report.json"]
            stopwatch = json.loads(local.succeeded(local.rankbind("run", *flags, *command)).stdout)
            lines = json.loads((folder / "report.json").read_text())["lines"]
        cells = []
        for name in names:
            own = [line for line in lines if line["function"] == name]
            truth, share = stopwatch["shares"].get(name, 0), sum(line["share"] for line in own)
            errors.append(abs(truth - share))
            cells.append(f"{truth:.0%} / {share:.0%}" + (f", {own[0]['doing']}" if own else ""))
        return [f"{part:g} ms", *cells]

    names = ("stream", "tokenise", "log", "save")
    print("Each cell has the stopwatch's share, then the record's.\n")
    table(["Each part takes", *names], map(row, arguments.parts))
    return int(max(errors) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
