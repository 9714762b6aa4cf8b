"""A job's record, which `--report` stores. It stays bounded however long the job runs. Pure."""

from __future__ import annotations

import time

from ...base.hints import Mapping, Record, Sequence, T
from ...findings.catalogue import Finding
from .. import stacks, timeline
from ..evidence import Evidence
from ..time_split import Split
from ..timeline import Period
from . import summaries
from .summaries import JobSetup, LineShare, Tally, Totals, Training, added

VERSION = 1
FILE_NAME = "record.json"  # in the job's folder of --log-dir
# How a job or an attempt has ended.
FINISHED, FAILED, HUNG = "finished", "failed", "hung"
TIME_LIMIT, CANCELLED, REQUEUED = "time-limit", "cancelled", "requeued"
# What came before an attempt, if it was no restart: a requeue, or another step of the job script.
REQUEUE, JOB_STEP = "requeue", "job-step"
_KEPT_FIRST, _KEPT_LAST = 50, 450  # findings, events and attempts
_KEPT_RANK_NUMBERS = 200_000  # in all findings together, each of which may list every rank
_NO_TIME = Split(0.0, 0.0, 0.0, 0.0)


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
    follows: str = ""  # REQUEUE or JOB_STEP
    # Seconds for which the job held its nodes before `started` and after `ended`, in no attempt.
    before: float = 0.0
    after: float = 0.0
    nodes: int = 0
    gpus: int = 0
    training: Training | None = None  # None until a step has been seen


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
    device_idle: float | None = None  # a share of `seconds`; None without an accelerator
    # Not stored: the attempt that was last counted, and the rank's figures for it at that time.
    counted: tuple[int, Split | None] | None = None


class Allocation(Record):
    """What the scheduler gave the job, as far as its variables tell."""

    name: str = ""
    lead_in: float = 0.0  # seconds from the allocation's start to rankbind's
    time_limit: float | None = None  # seconds
    cpus_per_core: int = 1


class JobRecord(Record):
    job: str | None  # the scheduler's id; that of an array's task is like 26_2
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
    first_attempt: int = 0  # of this run; earlier ones came before a requeue or in another job step
    run: str | None = None  # a random word that tells this `rankbind run` from others of the job
    lines: tuple[LineShare, ...] = ()
    setup: JobSetup | None = None
    allocation: Allocation | None = None
    # The kernel's peak for the job's cgroup on the fullest node, in bytes, with cached files.
    node_peak_memory: int | None = None
    omitted: Totals = Totals()  # of the attempts that `attempts` has had to drop


def clock_time(seconds: float) -> str:
    """ISO 8601, in the host's zone."""
    text = time.strftime("%Y-%m-%dT%H:%M:%S%z", time.localtime(seconds))
    return f"{text[:-2]}:{text[-2:]}"


def timestamp(text: str) -> float:
    """The reverse of `clock_time`."""
    from datetime import datetime

    return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()


def seconds_between(earlier: str | None, later: str | None) -> float:
    if not earlier or not later or earlier == later:
        return 0.0
    return max(timestamp(later) - timestamp(earlier), 0.0)


def attempt_totals(attempt: Attempt) -> Totals:
    """Of an attempt that has ended. If no step was seen, all its time went into starting."""
    ran = seconds_between(attempt.started, attempt.ended)
    held = attempt.before + ran + attempt.after
    totals = Totals(held, node_seconds=held * attempt.nodes, gpu_seconds=held * attempt.gpus)
    if not attempt.training or not attempt.started:
        return totals
    began = timestamp(attempt.started)
    # An attempt's times are rounded down to seconds, so its last step may seem to follow its end.
    began += min(max(attempt.training.last_step - began - ran, 0.0), 1.0)
    first, last = (min(max(time - began, 0.0), ran) for time in attempt.training[:2])
    rest, has_failed = ran - last + attempt.after, attempt.end in (FAILED, HUNG)
    return totals._replace(
        starting=attempt.before + first,
        stepping=last - first,
        stalled=rest if has_failed else 0.0,
        ending=0.0 if has_failed else rest,
        steps=attempt.training.steps or 0,
    )


def closed_attempts(record: JobRecord) -> tuple[Attempt, ...]:
    """The attempts, with the last one lasting as long as the record does."""
    if not record.attempts:
        return ()
    last, end = record.attempts[-1], record.ended or record.updated
    last = last._replace(ended=last.ended or end, end=last.end or record.end)
    return (*record.attempts[:-1], last._replace(after=seconds_between(last.ended, end)))


def with_attempts(record: JobRecord, attempts: tuple[Attempt, ...]) -> JobRecord:
    dropped = map(attempt_totals, attempts[_KEPT_FIRST:-_KEPT_LAST])
    omitted = added([record.omitted, *dropped])
    return record._replace(attempts=bounded(attempts), omitted=omitted)


def bounded(items: tuple[T, ...]) -> tuple[T, ...]:
    return (*items[:_KEPT_FIRST], *items[_KEPT_FIRST:][-_KEPT_LAST:])


def bounded_findings(findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
    def size(found: Finding) -> int:
        return len(found.ranks) + len(found.hosts) + sum(len(site.ranks) for site in found.sites)

    kept = list(bounded(findings))
    excess = sum(map(size, kept)) - _KEPT_RANK_NUMBERS
    while excess > 0 and len(kept) > 2:
        excess -= size(kept.pop(1))
    return tuple(kept)


def with_finding(record: JobRecord, found: Finding) -> JobRecord:
    return record._replace(findings=bounded_findings((*record.findings, found)))


def without_finding(record: JobRecord, code: str, attempt: int) -> JobRecord:
    """Drop an attempt's finding that has been taken back, or is about to be replaced."""
    kept = (found for found in record.findings if (found.code, found.attempt) != (code, attempt))
    return record._replace(findings=tuple(kept))


def with_event(record: JobRecord, event: Event) -> JobRecord:
    return record._replace(events=bounded((*record.events, event)))


def with_attempt(record: JobRecord, attempt: Attempt) -> JobRecord:
    """Add an attempt, or replace the last one if that has the same number."""
    # The first attempt follows the record's start as the others follow their predecessor's end.
    last = record.attempts[-1] if record.attempts else Attempt(-1, "", ended=record.started)
    if last.number == attempt.number:
        return record._replace(attempts=(*record.attempts[:-1], attempt))
    attempt = attempt._replace(
        logs=record.logs and f"{record.logs}/attempt_{attempt.number}",
        before=seconds_between(last.ended, attempt.started),
        nodes=last.nodes,
        gpus=last.gpus,
    )
    return with_attempts(record, (*record.attempts, attempt))


def with_splits(
    record: JobRecord, ranks: Sequence[Evidence], splits: Mapping[int, Split], now: float
) -> JobRecord:
    """Add what `splits`, which are sums over the last attempt so far, have gained to the record.

    What is no longer known of a rank stays as it was. `now` is in seconds since 1970.
    """
    rows = {row.rank: row for row in record.ranks}
    attempt, tally = record.attempts[-1], Tally()
    tally.add_shares(record.lines, rank_seconds(record))
    news: dict[int, list[float]] = {}  # each rank's seconds since the last look
    idle: dict[int, float] = {}
    for rank in ranks:
        row = _with_facts(rows.get(rank.rank, RankRow(rank.rank, rank.host)), rank)
        split = splits.get(rank.rank)
        old = row.counted[1] if row.counted and row.counted[0] == attempt.number else _NO_TIME
        if split and old and split.seconds > old.seconds + 1e-6:
            news[rank.rank] = [a - b for a, b in zip(split[:4], old[:4], strict=True)]
            if split.device_idle is not None:
                idle[rank.rank] = split.device_idle - (old.device_idle or 0.0)
            tally.add_rank(rank.rank, split.lines, old.lines, split.seconds)
            row = with_time(row, news[rank.rank], idle.get(rank.rank))
        if split and (rank.rank in news or old is None):  # for None, see `runs.taken_over`
            row = row._replace(counted=(attempt.number, split))
        rows[rank.rank] = row
    peaks = (rank.resources.job_peak_memory for rank in ranks)
    setup = summaries.updated_setup(record.setup, ranks)
    known = training = attempt.training
    if splits:
        training = summaries.updated_training(known, ranks, [*splits.values()], now)
    nodes = max(len({rank.host for rank in ranks}), attempt.nodes)
    attempt = attempt._replace(nodes=nodes, gpus=setup.gpus_held if setup else 0, training=training)
    record = with_attempt(record, attempt)._replace(
        ranks=tuple(rows[number] for number in sorted(rows)),
        setup=setup,
        node_peak_memory=max([record.node_peak_memory or 0, *peaks]) or None,
    )
    if not news or not training:
        return record
    # The timeline gets a period for the steps since the last look.
    began = min(known.last_step, training.last_step) if known else training.first_step
    if record.timeline:
        began = max(began, record.timeline[-1].ended)
    steps = max((training.steps or 0) - ((known and known.steps) or 1), 0)
    period = timeline.period(news, idle, max(rows) + 1, steps, (began, training.last_step))
    periods = timeline.bounded([*record.timeline, period])
    return record._replace(timeline=periods, lines=tally.shares(rank_seconds(record)))


def _with_facts(row: RankRow, rank: Evidence) -> RankRow:
    if frame := stacks.own_frame(rank.error.stack if rank.error else rank.stack):
        row = row._replace(file=frame.file, line=frame.line)
    used = rank.resources
    return row._replace(
        host=rank.host,
        has_loader=row.has_loader or rank.loader is not None,
        cpus=used.cpus or row.cpus,
        cpus_used=used.cpus_used or row.cpus_used,
        peak_memory=max(used.peak_memory, row.peak_memory or 0) or None,
    )


def rank_seconds(record: JobRecord) -> float:
    return sum(row.seconds for row in record.ranks)


def with_time(row: RankRow, more: Sequence[float], more_idle: float | None) -> RankRow:
    so_far = row.time or (0.0,) * 4
    parts = [max(share * row.seconds + new, 0.0) for share, new in zip(so_far, more, strict=True)]
    seconds, idle = max(sum(parts), 1e-9), row.device_idle
    if idle is not None or more_idle is not None:
        idle = min(max(((idle or 0.0) * row.seconds + (more_idle or 0.0)) / seconds, 0.0), 1.0)
    time = Shares(*(part / seconds for part in parts))
    return row._replace(time=time, seconds=seconds, device_idle=idle)


def renumbered(record: JobRecord, by: int) -> JobRecord:
    return record._replace(
        attempts=tuple(a._replace(number=a.number + by) for a in record.attempts),
        events=tuple(e._replace(attempt=e.attempt + by) for e in record.events),
        findings=tuple(f._replace(attempt=f.attempt + by) for f in record.findings),
    )


def parted(record: JobRecord) -> tuple[JobRecord, JobRecord]:
    """Undo `runs.continued`: the earlier runs, and the last run with the ranks' times of all."""
    first = record.first_attempt
    before = tuple(a for a in record.attempts if a.number < first)
    attempts = record.attempts[len(before) :]
    was_requeued = not attempts or attempts[0].follows != JOB_STEP
    final = before[-1] if before else Attempt(0, "")
    earlier = JobRecord(
        record.job,
        record.started,
        ended=final.ended and clock_time(timestamp(final.ended) + final.after),
        end=final.end,
        attempts=before,
        events=tuple(e for e in record.events if e.attempt < first),
        findings=tuple(f for f in record.findings if f.attempt < first),
        requeues=record.requeues - was_requeued,
    )
    if first and attempts:  # `continued` will add the time since the earlier run again
        attempts = (attempts[0]._replace(follows="", before=0.0), *attempts[1:])
    last = record._replace(
        started=attempts[0].started if first and attempts else record.started,
        attempts=attempts,
        events=record.events[len(earlier.events) + bool(first) :],  # `continued` has added one
        findings=record.findings[len(earlier.findings) :],
        first_attempt=0,
    )
    return earlier, renumbered(last, -first)
