"""The size of a job's record, and how long `rankbind report` takes, on made-up jobs.

The first table follows 10,000 ranks over 30 days. They are looked at every 4 hours, not every
100 s, which fills the timeline just the same. Between two looks come enough restarts, findings and
events to fill those lists too. The second table is for the records of 1,000 jobs of 16 GPUs.
"""

import os
import resource
import sys
import time
from pathlib import Path

from common import scratch, table

from rankbind.findings.catalogue import Location
from rankbind.watch import record as records
from rankbind.watch.evidence import Frame
from support import local
from support.made_up_jobs import SETUP, MadeUpJob, line, overnight, step, store

RANKS, DAYS, LOOKS_A_DAY, RESTARTS_A_LOOK, JOBS = 10_000, 30, 6, 4, 1000
PERIOD = 86_400 // LOOKS_A_DAY


def cpu_seconds() -> float:
    """Of this process and its children. Unlike the clock, it holds on a busy machine."""
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def timed(action, *arguments) -> str:
    start = cpu_seconds()
    action(*arguments)
    return f"{cpu_seconds() - start:.2f}"


def report(*arguments) -> str:
    return local.succeeded(local.rankbind("report", *arguments)).stdout


def hang_and_restart(job: MadeUpJob, number: int) -> None:
    rank = number * 37 % RANKS
    evidence = f"rank {rank} on {job.ranks[rank].host} is stuck at data.py:88 in decode"
    record = job.find("rank-stuck", evidence, ranks=[rank], after=1).record
    others = Location(tuple(n for n in range(RANKS) if n != rank), "/job/train.py", 41)
    found = record.findings[-1]._replace(sites=(others,))
    record = records.with_finding(record._replace(findings=record.findings[:-1]), found)
    record = records.with_event(record, records.Event(found.at, evidence, found.attempt))
    attempt = record.attempts[-1]._replace(ended=found.at, end=records.HUNG, status=124)
    job.record = records.with_attempt(record, attempt)
    job.start(60, imports=20.0, compiling=30.0)


def one_large_job(folder: Path):
    """In the third week, 600 ranks wait for data, and the others wait for those."""
    lines = [line(number, 0.0047, function="training_step") for number in range(10)]
    usual = step(0.8713, 0.0489, 0.0798, 0.0531, lines)
    late = dict.fromkeys(range(4000, 4600), usual._replace(loader=0.5489, device_idle=0.5531))
    job = MadeUpJob(ranks=RANKS, per_node=8, setup=lambda n: SETUP._replace(gpus_used=(str(n),)))
    stack = (Frame("/lustre/projects/language/ada/code/pretraining/engine/train.py", 41, "main"),)
    job.ranks = [rank._replace(stack=stack) for rank in job.ranks]
    job.start(60)
    for look in range(DAYS * LOOKS_A_DAY):
        for restart in range(RESTARTS_A_LOOK):
            hang_and_restart(job, look * RESTARTS_A_LOOK + restart)
        if 14 <= look / LOOKS_A_DAY < 21:
            seconds = timed(job.train, PERIOD * 2 // 3, usual._replace(other_ranks=0.5798), late)
        else:
            seconds = timed(job.train, PERIOD, usual)
        if (day := (look + 1) / LOOKS_A_DAY) in (1, 22, DAYS):
            record = job.record._replace(updated=records.clock_time(job.now))
            times = [timed(store, folder, record), timed(report, folder)]
            times.append(timed(report, folder, "--svg", folder / "job.svg"))
            sizes = (os.path.getsize(folder / name) / 1e6 for name in ("record.json", "job.svg"))
            yield f"{day:g}", *(f"{size:.1f}" for size in sizes), seconds, *times


def many_jobs(folder: Path):
    text = store(folder / "0", overnight()).read_text()
    paths = [folder / f"26_{task}.json" for task in range(JOBS)]
    for path in paths:
        path.write_text(text.replace('"4711"', f'"{path.stem}"'))
    start = time.perf_counter()
    seconds = timed(report, *paths)
    yield str(JOBS), f"{len(text) / 1e3:.0f}", seconds, f"{time.perf_counter() - start:.2f}"


if __name__ == "__main__":
    with scratch() as temporary:  # or give a folder in which to keep the records
        folder = Path(sys.argv[1]) if sys.argv[1:] else temporary
        times = ("A look, CPU s", "Writing, CPU s", "`report`, CPU s", "`--svg`, CPU s")
        table(("Day", "Record, MB", "Picture, MB", *times), one_large_job(folder / "large"))
        headings = ("Records", "Each, kB", "The table, CPU s", "The table, wall s")
        table(headings, many_jobs(folder / "many"))
