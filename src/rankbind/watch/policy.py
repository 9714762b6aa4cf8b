"""When a job starts again, and which hosts it should leave out. A pure reader of its record."""

from __future__ import annotations

from ..findings.catalogue import Finding
from .record import JobRecord

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0
# Verdicts that a faulty host may cause. An exception or a mismatch is the script's own fault.
_SYMPTOMS = {"rank-killed": "killed", "rank-stuck": "stuck", "host-lost": "cut off"}


def pause_before_restart(record: JobRecord) -> float:
    """Seconds to wait. They double while attempts fail on the network or disk before any step.

    A server that refuses connections needs time to come back. Other failures restart at once.
    """
    repeats = 0
    for attempt in reversed(record.attempts):
        if attempt.has_trained or not attempt.may_pass:
            break
        repeats += 1
    return min(_FIRST_PAUSE * 2 ** min(repeats - 1, 10), _LONGEST_PAUSE) if repeats else 0.0


def last_verdict(record: JobRecord) -> Finding | None:
    """The verdict on the last attempt."""
    return _verdicts(record).get(record.attempts[-1].number) if record.attempts else None


def _verdicts(record: JobRecord) -> dict[int, Finding]:
    """Each attempt's last verdict. An earlier one may be about a stall that has passed."""
    return {f.attempt: f for f in record.findings if f.severity == "error" or f.code in _SYMPTOMS}


def bad_hosts(record: JobRecord) -> dict[str, str]:
    """The hosts on which the next attempt would fail too, each with the evidence."""
    last = last_verdict(record)
    if last and last.code == "device-fault":
        return dict.fromkeys(last.hosts, "a device there has a fault")
    has_others = len({row.host for row in record.ranks}) > 1
    if not (last and last.code in _SYMPTOMS and len(last.hosts) == 1 and has_others):
        return {}
    earlier = [f for f in _verdicts(record).values() if f.code in _SYMPTOMS and f is not last]
    has_followed = any(f.ranks == last.ranks and f.hosts != last.hosts for f in earlier)
    if has_followed or not earlier or earlier[-1].hosts != last.hosts:
        return {}
    return {last.hosts[0]: f"its ranks were {_SYMPTOMS[last.code]} again, and no other host's"}
