"""How long `inspect` takes beyond its sampling interval, on 64 ranks with 2,048 threads."""

import json
import statistics
import sys
import time

from common import interleaved, ratio, table

from support import local

RANKS, THREADS, INTERVAL = 64, 32, 0.5
RANK = f"""
import os, threading, time
for _ in range({THREADS - 1}):
    threading.Thread(target=time.sleep, args=(300,), daemon=True).start()
os.write(1, b"ready\\n")
time.sleep(300)"""


def inspect(pid: int) -> float:
    start = time.perf_counter()
    report = json.loads(local.rankbind("inspect", "--json", "--interval", INTERVAL, pid).stdout)
    seconds = time.perf_counter() - start - INTERVAL
    assert [rank["threads"] for rank in report["ranks"]] == [THREADS] * RANKS
    return seconds


def ps() -> float:
    start = time.perf_counter()
    local.succeeded(local.run("ps", "-eLo", "pid,tid,psr,time"))
    return time.perf_counter() - start


if __name__ == "__main__":
    job = local.start(local.RANKBIND, "run", "--per-node", RANKS, sys.executable, "-c", RANK)
    with local.running(job):
        for _ in range(RANKS):
            job.stdout.readline()
        ours, theirs = interleaved({"inspect": lambda: inspect(job.pid), "ps": ps}, 7).values()
    row = [f"{statistics.median(ours):.2f}", f"{ratio(ours, theirs):.1f}"]
    table(("Seconds beyond the interval", "Ratio to `ps -eL`"), [row])
