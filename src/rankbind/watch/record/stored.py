"""A job's record as plain JSON values, without secrets, and back. Pure."""

from __future__ import annotations

from ...base import codec
from ...base.errors import RankbindError
from ...base.records import TYPE_CHECKING
from ...base.text import masked
from .. import record as records
from . import JobRecord, totals
from .training import Training

if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from ...findings.catalogue import Finding
    from . import Attempt, RankRow
    from .lines import LineShare

_SPENT = ("starting", "stepping", "stalled", "ending")
_MOST_RANKS = 1 << 24
_LATEST = 1e11  # seconds since 1970; beyond it no date can be shown


class WrongKeyError(ValueError):
    """Its argument is the key whose value is not as rankbind writes it."""


def as_json(record: JobRecord) -> dict[str, object]:
    mean, idle = totals.mean_time(record), totals.device_idle(record)
    steps, spent = totals.steps(record), totals.of_job(record)
    allocation, setup = record.allocation, record.setup
    nested = {
        "time": mean and mean._asdict(),
        "device_idle": _share(idle),
        "steps": steps and {"count": steps.number, "seconds": steps.seconds},
        "spent": {n: round(getattr(spent, n), 2) for n in _SPENT} if record.attempts else None,
        "allocation": allocation and allocation._replace(name=masked(allocation.name))._asdict(),
        "setup": setup and setup._asdict(),  # the hook has masked it, with the rank's variables
        "omitted": record.omitted._asdict(),
        "lines": list(map(line_as_json, record.lines)),
        "attempts": list(map(_attempt, record.attempts)),
        "events": [event._replace(text=masked(event.text))._asdict() for event in record.events],
        "findings": [found.as_json() for found in record.findings],
        "ranks": list(map(_rank, record.ranks)),
        "timeline": [period._asdict() for period in record.timeline],
    }
    plain = {key: value for key, value in record._asdict().items() if key not in nested}
    return {"version": records.VERSION, **plain, **nested}


def _share(value: float | None) -> float | None:
    return None if value is None else round(value, 4)


def line_as_json(line: LineShare) -> dict[str, object]:
    return {**line._asdict(), "share": _share(line.share), "rank_share": _share(line.rank_share)}


def _attempt(attempt: Attempt) -> dict[str, object]:
    training = attempt.training
    return {
        **attempt._replace(failure=masked(attempt.failure))._asdict(),
        "training": training and {**training._asdict(), "start": training.start._asdict()},
    }


def _rank(row: RankRow) -> dict[str, object]:
    fields = row._asdict()
    del fields["counted"]
    fields["time"] = row.time and totals.rounded(row.time)._asdict()
    return {**fields, "seconds": round(row.seconds, 2), "device_idle": _share(row.device_idle)}


def from_json(stored: dict[str, Any]) -> JobRecord:
    """Raises WrongKeyError. It goes key by key, so that a message can name the wrong one."""
    fields = {}
    for key in JobRecord._fields:
        if key not in stored and key in JobRecord._field_defaults:
            continue
        try:
            value = stored[key]
            if key == "findings":
                value = [{**found, "evidence": found["message"]} for found in value]
            one = codec.from_plain(JobRecord, {"job": None, "started": None, key: value})
            is_possible = all(_checks(one))
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RankbindError):
            is_possible = False
        if not is_possible:
            raise WrongKeyError(key)
        fields[key] = getattr(one, key)
    record = JobRecord(**fields)
    record = record._replace(findings=tuple(map(_bare, record.findings)))
    return record if "spent" in stored else _with_steps_from_timeline(record)


def _bare(found: Finding) -> Finding:
    """A stored message has what `Finding` adds to the evidence, which must not come twice."""
    before, _, after = found._replace(evidence="\0").message.partition("\0")
    text = found.evidence.removesuffix(" ".join(["", *found.details]))
    return found._replace(evidence=text.removeprefix(before).removesuffix(after))


def _with_steps_from_timeline(record: JobRecord) -> JobRecord:
    """Release 0.3.0 did not count steps, but its timeline shows when each attempt made them."""
    nodes, attempts = len({row.host for row in record.ranks}), []
    for attempt in record.attempts:
        began = records.timestamp(attempt.started)
        ended = records.timestamp(attempt.ended) + 1 if attempt.ended else _LATEST
        own = [p for p in record.timeline if began <= (p.began + p.ended) / 2 <= ended]
        training = Training(own[0].began, own[-1].ended) if own else None
        attempts.append(attempt._replace(nodes=nodes, training=training))
    return record._replace(attempts=tuple(attempts))


def _checks(record: JobRecord) -> Iterator[bool]:
    """False, or ValueError, for values of the right type that no job can have."""
    times = [record.started, record.ended, record.updated, *(e.at for e in record.events)]
    times += [found.at for found in record.findings]
    times += [time for attempt in record.attempts for time in (attempt.started, attempt.ended)]
    yield all(0 <= records.timestamp(time) < _LATEST for time in times if time is not None)
    amounts: list[float | None] = [record.node_peak_memory, *record.omitted]
    shares = [share for line in record.lines for share in (line.share, line.rank_share)]
    for row in record.ranks:
        yield 0 <= row.rank < _MOST_RANKS
        amounts += [row.seconds, row.cpus, row.cpus_used, row.peak_memory]
        shares += [row.device_idle or 0.0, *(row.time or ())]
        yield row.time is None or abs(sum(row.time) - 1) < 0.01
    for attempt in record.attempts:
        amounts += [attempt.nodes, attempt.gpus]
        yield 0 <= attempt.before < _LATEST and 0 <= attempt.after < _LATEST
        if training := attempt.training:
            amounts += [
                training.steps,
                training.step_seconds,
                training.resumed_from,
                *training.start,
            ]
            yield 0 <= training.first_step <= training.last_step < _LATEST
    for period in record.timeline:
        amounts += [period.steps, *period.idle, *(n for band in period.bands for n in band)]
        amounts += [n for late in period.late for n in late]
        yield 0 <= period.began <= period.ended < _LATEST
        yield all(len(band) in (0, 4) for band in period.bands)
    if record.setup:
        amounts += [record.setup.gpus_held, record.setup.gpus_used, record.setup.workers]
    if record.allocation:
        amounts += record.allocation[1:]
    yield all(amount is None or 0 <= amount < 1e18 for amount in amounts)
    yield all(0 <= share <= 1.0001 for share in shares)
