"""One record for a job that has run several times: after a requeue, or in several steps. Pure."""

from __future__ import annotations

from .. import record as records
from .. import timeline
from . import JOB_STEP, REQUEUE, REQUEUED, Event, JobRecord, RankRow
from .summaries import Tally, added


def continued(earlier: JobRecord, record: JobRecord) -> JobRecord:
    """The whole job: what it left before a requeue or in an earlier job step, and the run since."""
    attempts = tuple(a._replace(end=a.end or REQUEUED) for a in records.closed_attempts(earlier))
    first = attempts[-1].number + 1 if attempts else 0
    if earlier.requeues == record.requeues:
        follows, what = JOB_STEP, "another step of the job began"
        gap = records.seconds_between(earlier.ended or earlier.updated, record.started)
        if attempts and not earlier.end:  # it was killed outright, or it still runs beside us
            attempts = (*attempts[:-1], attempts[-1]._replace(end=None))
    else:  # the job held no nodes in the queue
        follows, what, gap = REQUEUE, "the requeued job began again", 0.0
    record = records.renumbered(record, first)
    head = [a._replace(follows=follows, before=a.before + gap) for a in record.attempts[:1]]
    again = Event(record.started or "", f"{what}, as attempt {first}", first)
    before, tally = {row.rank: row for row in earlier.ranks}, Tally()
    rows = {row.rank: _summed(before.get(row.rank), row) for row in record.ranks}
    rows = before | rows
    for part in (earlier, record):
        tally.add_shares(part.lines, records.rank_seconds(part))
    has_trained = any(attempt.training for attempt in record.attempts)
    whole = record._replace(
        started=earlier.started,
        events=records.bounded((*earlier.events, again, *record.events)),
        findings=records.bounded_findings((*earlier.findings, *record.findings)),
        ranks=tuple(rows[number] for number in sorted(rows)),
        timeline=timeline.bounded((*earlier.timeline, *record.timeline)),
        first_attempt=first,
        lines=tally.shares(sum(row.seconds for row in rows.values())),
        setup=(record.setup if has_trained else earlier.setup) or record.setup or earlier.setup,
        node_peak_memory=max(record.node_peak_memory or 0, earlier.node_peak_memory or 0) or None,
        omitted=added([earlier.omitted, record.omitted]),
    )
    return records.with_attempts(whole, (*attempts, *head, *record.attempts[1:]))


def _summed(earlier: RankRow | None, row: RankRow) -> RankRow:
    if earlier is None:
        return row
    if earlier.time:
        idle = None if earlier.device_idle is None else earlier.device_idle * earlier.seconds
        row = records.with_time(row, [share * earlier.seconds for share in earlier.time], idle)
    return row._replace(
        has_loader=row.has_loader or earlier.has_loader,
        cpus=row.cpus or earlier.cpus,
        cpus_used=max(row.cpus_used or 0.0, earlier.cpus_used or 0.0) or None,
        peak_memory=max(row.peak_memory or 0, earlier.peak_memory or 0) or None,
    )


def taken_over(record: JobRecord) -> JobRecord:
    """A record that is read back in mid-attempt has the time so far, so only new time counts."""
    if not record.attempts:
        return record
    unknown = (record.attempts[-1].number, None)
    rows = (row._replace(counted=unknown) if row.time else row for row in record.ranks)
    return record._replace(ranks=tuple(rows))
