"""When a job saves, and whether and when it starts again. A pure reader of its record."""

from __future__ import annotations

from ..base.records import TYPE_CHECKING

if TYPE_CHECKING:
    from ..findings.catalogue import Finding
    from .record import JobRecord

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0
_SAVE_BEFORE, _LAST_CALL, _TIME_TO_REQUEUE = 300.0, 30.0, 5.0
_EARLIEST_SIGNAL = 1800.0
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


def save_before(chosen: float | None, time_limit: float) -> float:
    return chosen or min(_SAVE_BEFORE, time_limit / 2)


def last_call(save_before: float, left: float, has_after_save: bool) -> float:
    """How long before the limit rankbind begins to end the ranks that still run.

    `left` is less than `save_before` if the step started late or the limit was shortened.
    """
    available = min(save_before, max(left, 0.0))
    return available / 2 if has_after_save else min(_LAST_CALL, available / 4)


def time_to_requeue(last_call: float) -> float:
    """How long before the limit the job is requeued at the latest."""
    return min(_TIME_TO_REQUEUE, last_call / 6)


def early_signal_window(save_before: float, time_limit: float) -> float:
    """A signal within this many seconds of the limit is taken for that of `sbatch --signal`.

    Slurm does not show that setting, and may send its signal a minute early.
    """
    return max(save_before, _SAVE_BEFORE, min(time_limit / 2, _EARLIEST_SIGNAL)) + 60.0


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
