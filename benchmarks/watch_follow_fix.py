"""watch_follow_fix.py COMMAND...: does `loader-bound`'s fix give the gain that it promises?

COMMAND is any training script's, with the word WORKERS in place of its number of loader workers.
It runs with none, and then with as many as the finding says.
"""

import json
import re
import statistics
import sys
import tempfile
from pathlib import Path

from common import table

from support import local

ROUNDS = 3


def record_of(command: list[str], workers: int) -> dict:
    words = [word.replace("WORKERS", str(workers)) for word in command]
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        local.succeeded(local.rankbind("run", "--report", report, *words, cwd=folder))
        return json.loads(report.read_text())


def one_round(command: list[str]) -> tuple[str, int, float, float]:
    before = record_of(command, 0)
    fixes = " ".join(found["fix"] for found in before["findings"])
    advice = re.search(r"num_workers to (\d+)\. Steps can get up to ([\d.]+)", fixes)
    if not advice:
        sys.exit(f"No gain was promised: {before['findings']}")
    after = record_of(command, int(advice[1]))
    gain = before["ranks"][0]["seconds"] / after["ranks"][0]["seconds"]
    return f"{before['time']['loader']:.0%}", int(advice[1]), float(advice[2]), round(gain, 2)


def main() -> int:
    rows = [one_round(sys.argv[1:]) for _ in range(ROUNDS)]
    table(("Loader's share", "Workers advised", "Gain promised", "Gain measured"), rows)
    return int(abs(statistics.median(gain / promised for *_, promised, gain in rows) - 1) > 0.25)


if __name__ == "__main__":
    sys.exit(main() if sys.argv[1:] else __doc__)
