"""Whether a failed job starts again, and when. A pure reader of its record."""

from __future__ import annotations

from ..base.records import TYPE_CHECKING

if TYPE_CHECKING:
    from .record import JobRecord

_FUTILE_AFTER = 3  # attempts
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0


def _repeats(record: JobRecord) -> int:
    """How many of the last attempts have failed in the same way, with no progress in any."""
    last, repeats = record.attempts[-1], 0
    for attempt in reversed(record.attempts):
        if not last.failure or attempt.failure != last.failure or attempt.has_trained:
            break
        repeats += 1
    return repeats


def is_futile(record: JobRecord) -> bool:
    return not record.attempts[-1].may_pass and _repeats(record) >= _FUTILE_AFTER


def pause_before_restart(record: JobRecord) -> float:
    """A server that refuses connections needs time, not more of them."""
    repeats = _repeats(record) if record.attempts[-1].may_pass else 0
    return min(_FIRST_PAUSE * 2 ** min(repeats - 1, 10), _LONGEST_PAUSE) if repeats else 0.0
