"""A job's record, which `--report` stores. It stays bounded however long the job runs. Pure."""

from __future__ import annotations

import time

from ..base.records import TYPE_CHECKING, Record
from ..base.text import masked
from ..findings.catalogue import Finding
from . import stacks, time_split, timeline
from .timeline import Period

if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import TypeVar

    from .evidence import Evidence

    T = TypeVar("T")

VERSION = 1
FILE_NAME = "record.json"  # in the job's folder of --log-dir
# How a job or an attempt has ended.
FINISHED, FAILED, HUNG, TIME_LIMIT, CANCELLED = (
    "finished", "failed", "hung", "time-limit", "cancelled",
)  # fmt: skip
REQUEUED = "requeued"
_KEPT_FIRST, _KEPT_LAST = 50, 450  # findings, events and attempts
_KEPT_RANK_NUMBERS = 200_000  # in all findings together, each of which may list every rank


class Event(Record):
    at: str
    text: str
    attempt: int = 0


class Attempt(Record):
    number: int
    started: str
    ended: str | None = None
    end: str | None = None
    status: int | None = None
    failure: str = ""  # what failed and where, if both are known for sure
    may_pass: bool = False  # that kind of failure may go away by itself
    has_trained: bool = False
    logs: str | None = None  # the folder with one for each rank


class Shares(Record):
    """Of the main thread's time, from the first step on."""

    loader: float
    other_ranks: float
    gc: float
    own: float


class RankRow(Record):
    rank: int
    host: str
    file: str | None = None  # its last line
    line: int | None = None
    time: Shares | None = None
    has_loader: bool = False  # torch's; the time in any other counts as its own
    seconds: float = 0.0  # of steps in all attempts, which `time` divides
    cpus: int = 0  # that it may use
    cpus_used: float | None = None  # on average, with its workers
    peak_memory: int | None = None  # bytes, with its workers
    # Not stored: the attempt that was last counted, and its seconds for each part of `time`.
    counted: tuple[int, tuple[float, ...]] | None = None


class JobRecord(Record):
    job: str | None  # the scheduler's id
    started: str | None  # None in a report of 0.2.0
    ended: str | None = None
    end: str | None = None
    status: int | None = None
    attempts: tuple[Attempt, ...] = ()
    events: tuple[Event, ...] = ()
    findings: tuple[Finding, ...] = ()
    ranks: tuple[RankRow, ...] = ()
    timeline: tuple[Period, ...] = ()
    updated: str | None = None  # when it was written
    logs: str | None = None  # this run's folder in --log-dir
    requeues: int = 0  # by the scheduler's count
    first_attempt: int = 0  # of this run; those before it came before the last requeue


def clock_time(seconds: float) -> str:
    """ISO 8601, in the host's zone."""
    text = time.strftime("%Y-%m-%dT%H:%M:%S%z", time.localtime(seconds))
    return f"{text[:-2]}:{text[-2:]}"


def _bounded(items: tuple[T, ...]) -> tuple[T, ...]:
    return (*items[:_KEPT_FIRST], *items[_KEPT_FIRST:][-_KEPT_LAST:])


def _bounded_findings(findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
    def size(found: Finding) -> int:
        return len(found.ranks) + len(found.hosts) + sum(len(site.ranks) for site in found.sites)

    kept = list(_bounded(findings))
    excess = sum(map(size, kept)) - _KEPT_RANK_NUMBERS
    while excess > 0 and len(kept) > 2:
        excess -= size(kept.pop(1))
    return tuple(kept)


def with_finding(record: JobRecord, found: Finding) -> JobRecord:
    return record._replace(findings=_bounded_findings((*record.findings, found)))


def without_finding(record: JobRecord, code: str, attempt: int) -> JobRecord:
    """One that has been taken back, or is about to be said anew."""
    kept = (found for found in record.findings if (found.code, found.attempt) != (code, attempt))
    return record._replace(findings=tuple(kept))


def with_event(record: JobRecord, event: Event) -> JobRecord:
    return record._replace(events=_bounded((*record.events, event)))


def with_attempt(record: JobRecord, attempt: Attempt) -> JobRecord:
    """A new one, or the last one again."""
    earlier = record.attempts
    is_again = earlier and earlier[-1][:2] == attempt[:2] and not earlier[-1].ended
    attempt = attempt._replace(logs=record.logs and f"{record.logs}/attempt_{attempt.number}")
    return record._replace(attempts=_bounded((*(earlier[:-1] if is_again else earlier), attempt)))


def with_ranks(record: JobRecord, ranks: Sequence[Evidence], now: float) -> JobRecord:
    """What is no longer known of a rank stays as it was. `now` is in seconds since 1970."""
    rows = {row.rank: row for row in record.ranks}
    attempt = record.attempts[-1].number if record.attempts else 0
    splits, news = time_split.of_ranks(ranks), {}
    for rank in ranks:
        row = rows.get(rank.rank, RankRow(rank.rank, rank.host))._replace(host=rank.host)
        if frame := stacks.own_frame(rank.error.stack if rank.error else rank.stack):
            row = row._replace(file=frame.file, line=frame.line)
        if split := splits.get(rank.rank):
            spent, used = (split.loader, split.other_ranks, split.gc, split.own), rank.resources
            before = row.counted[1] if row.counted and row.counted[0] == attempt else (0.0,) * 4
            if not before:  # see `taken_over`
                row = row._replace(counted=(attempt, spent))
            elif sum(spent) > sum(before) + 1e-6:
                news[rank.rank] = [a - b for a, b in zip(spent, before, strict=True)]
                row = _with_time(row, news[rank.rank])._replace(counted=(attempt, spent))
            row = row._replace(
                has_loader=rank.loader is not None,
                cpus=used.cpus or row.cpus,
                cpus_used=used.cpus_used or row.cpus_used,
                peak_memory=max(used.peak_memory, row.peak_memory or 0) or None,
            )
        rows[rank.rank] = row
    if news:
        last_step = now - min(rank.idle for rank in ranks if rank.rank in news)
        periods = timeline.extended(record.timeline, news, max(rows) + 1, last_step)
        record = record._replace(timeline=periods)
    return record._replace(ranks=tuple(rows[number] for number in sorted(rows)))


def _with_time(row: RankRow, more: Sequence[float]) -> RankRow:
    so_far = row.time or (0.0,) * 4
    parts = [max(share * row.seconds + new, 0.0) for share, new in zip(so_far, more, strict=True)]
    seconds = max(sum(parts), 1e-9)
    return row._replace(time=Shares(*(part / seconds for part in parts)), seconds=seconds)


def _rounded(shares: Sequence[float]) -> Shares:
    """They still add up to 1."""
    parts = [round(share * 10_000) for share in shares]
    parts[parts.index(max(parts))] += 10_000 - sum(parts)
    return Shares(*(part / 10_000 for part in parts))


def mean_time(record: JobRecord) -> Shares | None:
    timed = [row.time for row in record.ranks if row.time]
    return _rounded([sum(p) / len(timed) for p in zip(*timed, strict=True)]) if timed else None


def _renumbered(record: JobRecord, by: int) -> JobRecord:
    return record._replace(
        attempts=tuple(a._replace(number=a.number + by) for a in record.attempts),
        events=tuple(e._replace(attempt=e.attempt + by) for e in record.events),
        findings=tuple(f._replace(attempt=f.attempt + by) for f in record.findings),
    )


def continued(earlier: JobRecord, record: JobRecord) -> JobRecord:
    """The whole job, from what it left before a requeue and the record of the run since."""
    attempts = tuple(
        a if a.end else a._replace(ended=earlier.updated, end=earlier.end or REQUEUED)
        for a in earlier.attempts
    )
    first = attempts[-1].number + 1 if attempts else 0
    record = _renumbered(record, first)
    again = Event(record.started or "", f"the requeued job began again, as attempt {first}", first)
    before = {row.rank: row for row in earlier.ranks}
    return record._replace(
        started=earlier.started,
        attempts=_bounded((*attempts, *record.attempts)),
        events=_bounded((*earlier.events, again, *record.events)),
        findings=_bounded_findings((*earlier.findings, *record.findings)),
        ranks=tuple(_summed(before.get(row.rank), row) for row in record.ranks) or earlier.ranks,
        timeline=timeline.bounded((*earlier.timeline, *record.timeline)),
        first_attempt=first,
    )


def _summed(earlier: RankRow | None, row: RankRow) -> RankRow:
    if earlier is None or earlier.time is None:
        return row
    return _with_time(row, [share * earlier.seconds for share in earlier.time])._replace(
        has_loader=row.has_loader or earlier.has_loader,
        peak_memory=max(row.peak_memory or 0, earlier.peak_memory or 0) or None,
    )


def parted(record: JobRecord) -> tuple[JobRecord, JobRecord]:
    """The runs before the last requeue, and the one since, which keeps the times of both."""
    first = record.first_attempt
    earlier = record._replace(
        attempts=tuple(a for a in record.attempts if a.number < first),
        events=tuple(e for e in record.events if e.attempt < first),
        findings=tuple(f for f in record.findings if f.attempt < first),
        ranks=(),
        timeline=(),
    )
    attempts = record.attempts[len(earlier.attempts) :]
    last = record._replace(
        started=attempts[0].started if first and attempts else record.started,
        attempts=attempts,
        events=record.events[len(earlier.events) + bool(first) :],  # `continued` has added one
        findings=record.findings[len(earlier.findings) :],
        first_attempt=0,
    )
    return earlier, _renumbered(last, -first)


def taken_over(record: JobRecord) -> JobRecord:
    """One that was read back in mid-attempt. It holds the time so far, so only new time counts."""
    if not record.attempts:
        return record
    unknown = (record.attempts[-1].number, ())
    rows = (row._replace(counted=unknown) if row.time else row for row in record.ranks)
    return record._replace(ranks=tuple(rows))


def as_json(record: JobRecord) -> dict[str, object]:
    def rank(row: RankRow) -> dict[str, object]:
        fields = row._asdict()
        del fields["counted"]
        time = row.time and _rounded(row.time)._asdict()
        return {**fields, "time": time, "seconds": round(row.seconds, 2)}

    mean = mean_time(record)
    lists = {
        "attempts": [a._replace(failure=masked(a.failure))._asdict() for a in record.attempts],
        "events": [event._replace(text=masked(event.text))._asdict() for event in record.events],
        "findings": [found.as_json() for found in record.findings],
        "ranks": list(map(rank, record.ranks)),
        "timeline": [period._asdict() for period in record.timeline],
    }
    plain = {key: value for key, value in record._asdict().items() if key not in lists}
    return {"version": VERSION, **plain, "time": mean and mean._asdict(), **lists}
