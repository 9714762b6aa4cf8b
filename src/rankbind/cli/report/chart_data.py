"""What the picture shows of a record, as numbers. Pure.

Times are seconds for which the job has run, so a long wait in the queue takes no room.
"""

from __future__ import annotations

from collections import Counter

from ...base.hints import Iterator, Record, Sequence
from ...base.text import clip
from ...watch import record as records
from ...watch import timeline
from ...watch.record import JobRecord, totals
from ...watch.timeline import Period
from . import wording

# What a rank's device, or without one its main thread, can be doing during the steps.
WORK, LATE, WAIT, LOADER, IDLE, PAUSE = "work", "late", "wait", "loader", "idle", "pause"
# And outside them.
STARTING, STALLED, ENDING = "starting", "stalled", "ending"
_PAUSE_SHARE = 0.15  # of a period; less than that may be noise
_MAX_CULPRITS = 4


class Stretch(Record):
    began: float
    ended: float
    attempt: int  # its position in the record
    period: Period
    usual_step: float | None


class Row(Record):
    hosts: str
    ranks: range
    is_culprit: bool
    cells: tuple[dict[str, float], ...]  # for each stretch, the share of each activity
    is_extra: bool = False  # it shows one rank that a band below includes too


class Chart:
    def __init__(self, record: JobRecord) -> None:
        self.record = record
        self._attempts = records.closed_attempts(record)
        self._start = records.timestamp(record.started or self._attempts[0].started)
        self._queues = wording.queue_times(record)
        self.stretches = list(self._stretches())
        end = record.ended or record.updated
        ends = [self.at(end) if end else 0.0, *(stretch.ended for stretch in self.stretches)]
        self.seconds = max(*ends, 1.0)

    def at(self, time: float | str) -> float:
        moment = records.timestamp(time) if isinstance(time, str) else time
        queued = sum(min(max(moment - began, 0.0), wait) for began, wait in self._queues.values())
        return max(moment - self._start - queued, 0.0)

    def _stretches(self) -> Iterator[Stretch]:
        """The periods of one attempt follow each other without a gap."""
        starts = [records.timestamp(attempt.started) for attempt in self._attempts]
        last: Stretch | None = None
        for period in self.record.timeline:
            middle = (period.began + period.ended) / 2
            position = max(sum(start <= middle for start in starts) - 1, 0)
            training = self._attempts[position].training
            began = self.at(training.first_step if training else period.began)
            if last:  # two merged periods may reach into the next attempt
                began = last.ended if last.attempt == position else max(began, last.ended)
            usual = training and training.step_seconds
            last = Stretch(began, max(self.at(period.ended), began), position, period, usual)
            yield last

    def phases(self) -> Iterator[tuple[str, float, float]]:
        """The times without steps."""
        for attempt in self._attempts:
            began = self.at(attempt.started) - attempt.before
            ended = self.at(attempt.ended or attempt.started) + attempt.after
            training = attempt.training
            yield STARTING, max(began, 0.0), self.at(training.first_step) if training else ended
            if training:
                has_failed = attempt.end in (records.FAILED, records.HUNG)
                yield STALLED if has_failed else ENDING, self.at(training.last_step), ended

    def restarts(self) -> list[tuple[float, str]]:
        marks = []
        for attempt in self._attempts[1:]:
            label = "next job step" if attempt.follows == records.JOB_STEP else "restart"
            if queue := self._queues.get(attempt.number):
                label = f"requeue, {wording.duration(queue[1])} in the queue"
            marks.append((max(self.at(attempt.started) - attempt.before, 0.0), label))
        return marks

    def step_times(self) -> list[list[tuple[float, float, float]]]:
        """For each attempt: from when to when a step took how many seconds on average."""
        runs: dict[int, list[tuple[float, float, float]]] = {}
        for began, ended, attempt, period, _ in self.stretches:
            if period.steps:
                runs.setdefault(attempt, []).append((began, ended, period.seconds / period.steps))
        return list(runs.values())

    def rows(self) -> list[Row]:
        """A row for each band. If a band has many ranks, a culprit gets its own row above them."""
        hosts = {row.rank: row.host for row in self.record.ranks}
        ranks = max(hosts) + 1
        size = timeline.band_size(ranks)
        late = [dict(timeline.leads(dict(enumerate(s.period.bands)))) for s in self.stretches]
        culprits = self._culprits(size, late)
        rows = []
        for rank in culprits if size > 1 else ():
            leads = [dict(s.period.late).get(rank, 0.0) for s in self.stretches]
            cells = self._cells(rank // size, leads, is_single=True)
            label = clip(hosts.get(rank, ""), 18)
            rows.append(Row(label, range(rank, rank + 1), True, cells, is_extra=True))
        for band, first in enumerate(range(0, ranks, size)):
            members = range(first, min(first + size, ranks))
            names = list(dict.fromkeys(hosts[rank] for rank in members if rank in hosts))
            label = clip(names[0], 18 if len(names) == 1 else 12) if names else ""
            label += f" +{len(names) - 1}" if len(names) > 1 else ""
            cells = self._cells(band, [leads.get(band, 0.0) for leads in late])
            rows.append(Row(label, members, size == 1 and first in culprits, cells))
        return rows

    def _culprits(self, size: int, late_bands: Sequence[dict[int, float]]) -> list[int]:
        """Ranks that a finding names, and ranks that the others have long waited for."""
        ranks = {row.rank for row in self.record.ranks}
        findings = wording.telling_findings(self.record)
        few = (f.ranks for f in findings if len(f.ranks) < len(ranks) or len(ranks) == 1)
        named = [rank for some in few for rank in (some if size == 1 else some[:1])]
        leads: Counter[int] = Counter()
        for stretch, bands in zip(self.stretches, late_bands, strict=True):
            for rank, seconds in stretch.period.late:
                if size == 1 or rank // size not in bands:  # a late band shows by itself
                    leads[rank] += round(seconds * 1000)
        least = 1000 * timeline.LATE_SHARE * totals.of_job(self.record).stepping
        waited_for = [rank for rank, lead in leads.most_common(2) if lead >= least]
        culprits = [rank for rank in dict.fromkeys([*waited_for, *named]) if rank in ranks]
        return culprits if size == 1 else culprits[:_MAX_CULPRITS]

    def _cells(
        self, band: int, leads: Sequence[float], is_single: bool = False
    ) -> tuple[dict[str, float], ...]:
        cells = [
            _cell(stretch, band, lead, lead if is_single else 0.0)
            for stretch, lead in zip(self.stretches, leads, strict=True)
        ]
        # A rank that had no news at one look reports that time at the next.
        for position in reversed(range(len(cells) - 1)):
            is_same = self.stretches[position].attempt == self.stretches[position + 1].attempt
            if not cells[position] and is_same:
                cells[position] = cells[position + 1]
        return tuple(cells)


def _cell(stretch: Stretch, band: int, lead: float, waited_less: float) -> dict[str, float]:
    """Others waited `lead` seconds for this row, which waited `waited_less` less than its band."""
    period = stretch.period
    parts = period.bands[band] if band < len(period.bands) else ()
    if not (seconds := sum(parts)):
        return {}
    loader, waited = parts[0], max(parts[1] - waited_less, 0.0)
    idle = pause = 0.0
    if band < len(period.idle):
        idle = min(period.idle[band], seconds - waited)
        loader = min(loader, idle)
        idle -= loader
    elif stretch.usual_step and period.steps and period.seconds:
        expected = period.steps * stretch.usual_step * seconds / period.seconds
        pause = seconds - expected - loader - waited
        pause = pause if pause >= _PAUSE_SHARE * seconds else 0.0
    work = max(seconds - waited - loader - idle - pause, 0.0)
    amounts = {LATE if lead else WORK: work, PAUSE: pause, LOADER: loader, IDLE: idle, WAIT: waited}
    return {activity: amount / seconds for activity, amount in amounts.items()}
