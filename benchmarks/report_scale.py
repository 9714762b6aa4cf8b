"""The record of 10,000 simulated ranks over 30 days: its memory, its file, and `report`'s time.

The ranks are looked at every 4 hours, not every 100 s, which fills the timeline just the same.
Between two looks come enough restarts, findings and events to fill their lists too.
"""

import pickle
import sys
import time
from pathlib import Path

from common import scratch, table

from rankbind.findings.catalogue import Finding, Location
from rankbind.watch import record as records
from rankbind.watch import record_file
from rankbind.watch.evidence import Evidence, Frame
from rankbind.watch.hook.facts_loader import Loader
from rankbind.watch.hook.facts_pace import Pace, Window
from rankbind.watch.resources import Resources
from support import local

RANKS, DAYS, LOOKS_A_DAY, RESTARTS_A_LOOK = 10_000, 30, 6, 4
START, PERIOD = 1_790_000_000, 86_400 // LOOKS_A_DAY
STACK = (Frame("/home/ada/project/train.py", 41, "main"),)


def ranks(look: int) -> list[Evidence]:
    """A stretch of them waits for data in the third week, and the others for those."""

    def pace(loader: float, waited: float) -> Pace:
        window = Window(PERIOD, PERIOD, loader=loader * PERIOD, waited=waited * PERIOD)
        return Pace((window,), {})

    is_slow = 14 <= look / LOOKS_A_DAY < 21
    usual, late = pace(0.05, 0.5 if is_slow else 0.08), pace(0.55 if is_slow else 0.05, 0.03)
    return [
        Evidence(
            n,
            f"node{n // 8:04}",
            stack=STACK,
            pace=late if 4000 <= n < 4600 else usual,
            loader=Loader(1),
            resources=Resources(7, 2.4, 9 << 30),
        )
        for n in range(RANKS)
    ]


def restarted(record: records.JobRecord, number: int, at: str) -> records.JobRecord:
    rank = number * 37 % RANKS
    others = Location(tuple(n for n in range(RANKS) if n != rank), STACK[0].file, 41)
    evidence = f"rank {rank} on node{rank // 8:04} is stuck at data.py:88 in decode"
    found = Finding("rank-stuck", evidence, "see that line", ranks=(rank,), sites=(others,))
    record = records.with_finding(record, found._replace(attempt=number, at=at))
    record = records.with_event(record, records.Event(at, evidence, number))
    return records.with_attempt(record, records.Attempt(number, at))


def measured(record: records.JobRecord, folder: Path) -> list[str]:
    start = time.perf_counter()
    record_file.write(str(folder / "record.json"), record_file.render(record))
    written = time.perf_counter()
    text = local.succeeded(local.rankbind("report", folder)).stdout
    shown = time.perf_counter()
    local.succeeded(local.rankbind("report", folder, "--svg", folder / "job.svg"))
    times = (written - start, shown - written, time.perf_counter() - shown)
    sizes = (len(pickle.dumps(record)), *(f.stat().st_size for f in sorted(folder.iterdir())))
    return [*(f"{n / 1e6:.1f}" for n in sizes), *(f"{n:.2f}" for n in times), str(text.count("\n"))]


def rows(folder: Path):
    record = records.JobRecord("4711", records.clock_time(START))
    for look in range(DAYS * LOOKS_A_DAY):
        for restart in range(RESTARTS_A_LOOK):
            at = records.clock_time(START + look * PERIOD + restart)
            record = restarted(record, look * RESTARTS_A_LOOK + restart, at)
        now, seen, start = START + (look + 1) * PERIOD, ranks(look), time.perf_counter()
        record = records.with_ranks(record, seen, now)._replace(updated=records.clock_time(now))
        seconds = time.perf_counter() - start
        if (day := (look + 1) / LOOKS_A_DAY) in (1, 22, DAYS):
            yield f"{day:g}", f"{seconds:.2f}", *measured(record, folder)


if __name__ == "__main__":
    headings = ("Day", "A look, s", "Record, pickled, MB", "Picture, MB", "File, MB", "Writing, s")
    with scratch() as temporary:  # or give a folder in which to keep the last record
        folder = Path(sys.argv[1]) if sys.argv[1:] else temporary
        table((*headings, "`report`, s", "`--svg`, s", "Lines"), rows(folder))
