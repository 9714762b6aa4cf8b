"""What the text and the picture both say of a job's record. Pure."""

from __future__ import annotations

import math
from collections import Counter
from datetime import datetime

from ..base.text import count
from ..findings.catalogue import Finding
from ..watch import record as records
from ..watch.judge.wording import name_ranks
from ..watch.record import JobRecord

PARTS = ("loader", "other ranks", "collector", "own work")  # of `Shares`
_ENDS = {
    records.TIME_LIMIT: "reached its time limit",
    records.CANCELLED: "was cancelled",
    records.REQUEUED: "was requeued",
}
_MARGIN = 1.25  # on what was used, for a request
_NEED_THEIR_CPUS = ("loader-bound", "cpu-starved", "slow-rank")


def moment(time: str) -> datetime:
    return datetime.fromisoformat(time.replace("Z", "+00:00"))


def clock_format(record: JobRecord) -> str:
    """Within one day, the time of day is enough."""
    last = record.ended or record.updated
    seconds = (
        last and record.started and moment(last).timestamp() - moment(record.started).timestamp()
    )
    return "%b %d %H:%M:%S" if (seconds or 0) >= 86400 else "%H:%M:%S"


def clock(record: JobRecord, time: str) -> str:
    return moment(time).strftime(clock_format(record))


def heading(record: JobRecord, now: float) -> str:
    facts = []
    if record.ranks:
        nodes = count(len({row.host for row in record.ranks}), "node")
        facts.append(f"{count(len(record.ranks), 'rank')} on {nodes}")
    if record.started:
        start = moment(record.started).strftime("%Y-%m-%d %H:%M:%S")
        facts.append(
            f"{start} to {clock(record, record.ended)}" if record.ended else f"since {start}"
        )
    name = f"Job {record.job}" if record.job else "Job"
    return f"{name}: {', '.join([*facts, _state(record, now)])}."


def _state(record: JobRecord, now: float) -> str:
    numbers = [a.number for a in record.attempts] or [f.attempt for f in record.findings]
    attempt = f" in attempt {max(numbers)}" if any(numbers) else ""
    if record.end:
        status = f" with status {record.status}" if record.status else ""
        return _ENDS.get(record.end, record.end) + status + attempt
    if not record.updated:
        return f"running{attempt} when this was written"
    # A running job writes every minute or so, and a large one less often.
    if now - moment(record.updated).timestamp() < 180 + len(record.ranks) * 0.03:
        return f"running{attempt} as of {clock(record, record.updated)}"
    return (
        f"last heard of{attempt} at {clock(record, record.updated)}. It recorded no end: it was "
        "killed outright, or is suspended, or could no longer write"
    )


def telling_findings(record: JobRecord) -> list[Finding]:
    """The last of each kind. Those of the last attempt come first, and errors among them."""
    last = {(found.code, found.ranks): found for found in record.findings}
    newest_first = [f for f in reversed(record.findings) if last[f.code, f.ranks] is f]
    return sorted(newest_first, key=lambda found: (-found.attempt, found.severity != "error"))


def unseen_time(record: JobRecord) -> str:
    timed = [row for row in record.ranks if row.time]
    if not timed:
        return "No steps were seen, so the time is not split." if record.attempts else ""
    notes = []
    if len(timed) < len(record.ranks):
        untimed = name_ranks(row.rank for row in record.ranks if not row.time)
        notes.append(f"No steps were seen in {untimed}.")
    if blind := [row.rank for row in timed if not row.has_loader]:
        where = f" in {name_ranks(blind)}" if len(blind) < len(timed) else ""
        notes.append(
            f"No torch DataLoader was seen{where}; time in any other loader counts as own work."
        )
    return " ".join(notes)


def _size(size: float) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"


def usage(record: JobRecord) -> str:
    """What the most demanding rank and node have used, and what to request for that."""
    by_host: Counter[str] = Counter()
    for row in record.ranks:
        by_host[row.host] += row.peak_memory or 0
    busiest = max(record.ranks, key=lambda row: row.cpus_used or 0, default=None)
    used, request = [], []
    if busiest and busiest.cpus_used:
        cpus = f"{busiest.cpus_used:.2f} of its {count(busiest.cpus, 'CPU')}"
        used.append(f"The busiest rank used {cpus} on average.")
        enough = math.ceil(busiest.cpus_used * _MARGIN)
        if enough < busiest.cpus and not any(f.code in _NEED_THEIR_CPUS for f in record.findings):
            request.append(f"{count(enough, 'CPU')} a rank")
    if peak := max(by_host.values(), default=0):
        used.append(f"Memory peaked at {_size(peak)} a node.")
        if all(row.peak_memory for row in record.ranks):
            request.append(f"{math.ceil(peak * _MARGIN / 2**30)} GiB a node")
    text = " ".join(used)
    # A job that was cut short may not have reached its peak, and a kill may have been for memory.
    is_typical = record.end in (records.FINISHED, records.TIME_LIMIT, records.REQUEUED)
    if request and is_typical and not any(f.code == "rank-killed" for f in record.findings):
        text += f" Next time, request {' and '.join(request)}."
    return text
