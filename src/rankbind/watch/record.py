"""A job's record, which `--report` stores. It stays bounded however long the job runs. Pure."""

from __future__ import annotations

import time

from ..base.records import TYPE_CHECKING, Record
from ..base.text import masked
from ..findings.catalogue import Finding
from . import stacks

if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import TypeVar

    from .evidence import Evidence, Window

    T = TypeVar("T")

VERSION = 1
FILE_NAME = "record.json"  # in the job's folder of --log-dir
# How a job or an attempt has ended.
FINISHED, FAILED, HUNG, TIME_LIMIT, CANCELLED = (
    "finished", "failed", "hung", "time-limit", "cancelled",
)  # fmt: skip
_KEPT_FIRST, _KEPT_LAST = 50, 450  # findings, events and attempts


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


class JobRecord(Record):
    job: str | None  # the scheduler's id
    started: str
    ended: str | None = None
    end: str | None = None
    status: int | None = None
    attempts: tuple[Attempt, ...] = ()
    events: tuple[Event, ...] = ()
    findings: tuple[Finding, ...] = ()
    ranks: tuple[RankRow, ...] = ()


def clock_time(seconds: float) -> str:
    """ISO 8601, in the host's zone."""
    text = time.strftime("%Y-%m-%dT%H:%M:%S%z", time.localtime(seconds))
    return f"{text[:-2]}:{text[-2:]}"


def _appended(items: tuple[T, ...], item: T) -> tuple[T, ...]:
    return (*items[:_KEPT_FIRST], *items[_KEPT_FIRST:][1 - _KEPT_LAST :], item)


def with_finding(record: JobRecord, found: Finding) -> JobRecord:
    return record._replace(findings=_appended(record.findings, found))


def without_finding(record: JobRecord, code: str, attempt: int) -> JobRecord:
    """One that has been taken back, or is about to be said anew."""
    kept = (found for found in record.findings if (found.code, found.attempt) != (code, attempt))
    return record._replace(findings=tuple(kept))


def with_event(record: JobRecord, event: Event) -> JobRecord:
    return record._replace(events=_appended(record.events, event))


def with_attempt(record: JobRecord, attempt: Attempt) -> JobRecord:
    """A new one, or the last one again."""
    earlier = record.attempts
    is_again = earlier and earlier[-1][:2] == attempt[:2] and not earlier[-1].ended
    return record._replace(attempts=_appended(earlier[:-1] if is_again else earlier, attempt))


def with_ranks(record: JobRecord, ranks: Sequence[Evidence]) -> JobRecord:
    """What is no longer known of a rank stays as it was."""
    rows = {row.rank: row for row in record.ranks}
    # Under NCCL only samples show a wait. What every rank has of it is its own device's work.
    totals = [rank.pace.windows[-1] for rank in ranks if rank.pace]
    on_device = min((total.pending / max(total.seconds, 1e-6) for total in totals), default=0.0)
    for rank in ranks:
        row = rows.get(rank.rank, RankRow(rank.rank, rank.host))._replace(host=rank.host)
        if frame := stacks.own_frame(rank.error.stack if rank.error else rank.stack):
            row = row._replace(file=frame.file, line=frame.line)
        if rank.pace:
            shares = _shares(rank.pace.windows[-1], on_device)
            row = row._replace(time=shares, has_loader=rank.pace.has_loader)
        rows[rank.rank] = row
    return record._replace(ranks=tuple(rows[number] for number in sorted(rows)))


def _shares(total: Window, on_device: float) -> Shares:
    seconds = max(total.seconds, 1e-6)
    waited = (total.waited + total.pending) / seconds - on_device
    parts = [max(share, 0.0) for share in (total.loader / seconds, waited, total.gc / seconds)]
    return _whole([share / max(sum(parts), 1.0) for share in parts])


def _whole(parts: Sequence[float]) -> Shares:
    loader, other_ranks, gc = (int(share * 10_000) for share in parts)
    return Shares(
        *(n / 10_000 for n in (loader, other_ranks, gc, 10_000 - loader - other_ranks - gc))
    )


def mean_time(record: JobRecord) -> Shares | None:
    timed = [row.time for row in record.ranks if row.time]
    if not timed:
        return None
    return _whole([sum(shares[part] for shares in timed) / len(timed) for part in range(3)])


def as_json(record: JobRecord) -> dict[str, object]:
    def shares(time: Shares | None) -> dict[str, float] | None:
        return time._asdict() if time else None

    return {
        "version": VERSION,
        **record._asdict(),
        "attempts": [a._replace(failure=masked(a.failure))._asdict() for a in record.attempts],
        "events": [event._replace(text=masked(event.text))._asdict() for event in record.events],
        "findings": [found.as_json() for found in record.findings],
        "time": shares(mean_time(record)),
        "ranks": [{**row._asdict(), "time": shares(row.time)} for row in record.ranks],
    }
