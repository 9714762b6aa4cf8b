"""The hook measures its own cost, and sees less rather than take over 1% of the job's time.

The allowance grows with the time that has passed, so a burst of calls is paid for by quiet times.
When it runs low, samples and timing events become rarer. Only when it is used up does the log of
collectives stop, since that cannot be taken up again.
"""

from time import monotonic

_SHARE = 0.01
_FIRST_ALLOWANCE, _LOW_ALLOWANCE, _LARGEST_ALLOWANCE = 0.1, 0.05, 5.0  # seconds
_LEAN = 0.25

_left, _refilled_at = _FIRST_ALLOWANCE, monotonic()


def spend(seconds: float) -> None:
    global _left, _refilled_at
    now = monotonic()
    _left = min(_left + _SHARE * (now - _refilled_at), _LARGEST_ALLOWANCE) - seconds
    _refilled_at = now


def is_used_up() -> bool:
    return _left < 0


def scale() -> float:
    """By how much work that can be thinned out should multiply its usual share of the time."""
    return 1.0 if _left > _LOW_ALLOWANCE else _LEAN
