"""watch_follow_fix.py [NAME...]: does `loader-bound`'s fix give the gain that it promises?

Each job of `tests/cases_slow/` below runs once as it is, and once with the fix that it was given.
A promise must be within a quarter of the gain, and a fix without a promise must still gain.
"""

import re
import sys

from common import table

from support import slow_jobs

JOBS = (
    "workers_restart",
    "nfs_share",
    "worker_threads",
    "gpu/one_shard",
    "gpu/validation_loader",
    "gpu/few_workers read",
    "gpu/few_workers read --workers 1",
    "gpu/few_workers decode",
)
# What a fix says, and the arguments with which a script follows it. The first match counts.
FIXES = {
    r"at least (\d+) shards": r"--shards \1",
    r"^raise num_workers to (\d+)": r"--workers \1",
    r"persistent_workers=True|one thread|own disk": "--fixed",
}
TOLERANCE = 0.25


def follow(name: str) -> list[object]:
    before = slow_jobs.run(name)
    fix = " ".join(found["fix"] for found in before.findings if found["code"] == "loader-bound")
    matches = ((re.search(pattern, fix), words) for pattern, words in FIXES.items())
    words = next((match.expand(words) for match, words in matches if match), None)
    if words is None:
        return [name, fix or "none", "", "", "no"]
    gain = before.step / slow_jobs.run(re.sub(r" --workers \d+", "", name), *words.split()).step
    promise = re.search(r"up to ([\d.]+) times", fix)
    holds = abs(float(promise[1]) / gain - 1) <= TOLERANCE if promise else gain > 1.1
    return [name, words, promise[1] if promise else "none", f"{gain:.2f}", "yes" if holds else "no"]


def main(parts: list[str]) -> int:
    names = [name for name in JOBS if any(part in name for part in parts or [""])]
    if not names:
        sys.exit(f"{__doc__}\nThe names are {', '.join(JOBS)}.")
    rows: list[list[object]] = []
    measured = (rows.append(row) or row for row in map(follow, names))
    table(("Job", "Fix followed", "Gain promised", "Gain got", "Holds"), measured)
    return int(any(row[-1] == "no" for row in rows))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
