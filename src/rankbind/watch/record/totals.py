"""Figures for a whole job, worked out from its record. Pure."""

from __future__ import annotations

from ...base.hints import Record, Sequence
from .. import record as records
from . import JobRecord, Shares
from .summaries import Totals, added


class Steps(Record):
    number: int  # over all attempts
    seconds: float | None  # the median


def rounded(shares: Sequence[float]) -> Shares:
    """To four places, in such a way that they still add up to 1."""
    parts = [round(share * 10_000) for share in shares]
    parts[parts.index(max(parts))] += 10_000 - sum(parts)
    return Shares(*(part / 10_000 for part in parts))


def mean_time(record: JobRecord) -> Shares | None:
    """Each rank counts by its seconds, as it does for the record's lines."""
    timed = [(row.time, max(row.seconds, 1e-6)) for row in record.ranks if row.time]
    total = sum(seconds for _, seconds in timed)
    if not timed:
        return None
    return rounded([sum(time[n] * seconds for time, seconds in timed) / total for n in range(4)])


def device_idle(record: JobRecord) -> float | None:
    rows = [
        (r.device_idle, max(r.seconds, 1e-6)) for r in record.ranks if r.device_idle is not None
    ]
    total = sum(seconds for _, seconds in rows)
    return sum(share * seconds for share, seconds in rows) / total if rows else None


def of_job(record: JobRecord) -> Totals:
    attempts = map(records.attempt_totals, records.closed_attempts(record))
    return added([record.omitted, *attempts])


def steps(record: JobRecord) -> Steps | None:
    """None for a record of an earlier release, which has not counted them."""
    trainings = [attempt.training for attempt in record.attempts if attempt.training]
    if not record.attempts or any(training.steps is None for training in trainings):
        return None
    # The median of the attempts' medians, each weighted by its steps.
    timed = sorted((t.step_seconds, t.steps or 1) for t in trainings if t.step_seconds)
    left, median = sum(count for _, count in timed) / 2, None
    for seconds, count in timed:
        median, left = seconds, left - count
        if left <= 0:
            break
    return Steps(of_job(record).steps, median)


def repeated(record: JobRecord) -> float | None:
    """Seconds of steps that came after the checkpoint from which a later attempt went on.

    None if no attempt is known to have resumed from one, or to have begun again from nothing.
    """
    began = records.timestamp(record.started) if record.started else 0.0
    lost, before = [], None  # the steps of the last attempt that made any
    for attempt in record.attempts:
        before = None if attempt.follows == records.JOB_STEP else before
        training = attempt.training
        if training and before:
            saved = training.resumed_from or 0.0
            if any((f.code, f.attempt) == ("not-resumed", attempt.number) for f in record.findings):
                lost.append(before.last_step - before.first_step)
            elif saved > began:  # an older file is no checkpoint of this job
                lost.append(max(before.last_step - max(saved, before.first_step), 0.0))
        before = training or before
    return sum(lost) if lost else None
