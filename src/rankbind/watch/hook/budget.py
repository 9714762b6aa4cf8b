"""The hook measures its own cost, and sees less rather than take over 1% of the job's time.

The allowance grows with the time that has passed, so a burst of calls is paid for by quiet times.
When it runs low, samples and timing events become rarer. The log of collectives cannot be taken up
again once it has stopped. So it stops only when the allowance is used up, and the log itself has
taken a large part of it.
"""

from time import monotonic

_FIRST_ALLOWANCE, _LOW_ALLOWANCE, _LARGEST_ALLOWANCE = 0.1, 0.05, 5.0  # seconds
_LEAN = 0.25
_WHILE_BUSY = 0.2  # the part of our time that counts while the device never idles
_REMEMBERED_SAMPLES = 10


class _Account:
    def __init__(self, share: float) -> None:
        self._share, self._refilled_at = share, monotonic()
        self.left = _FIRST_ALLOWANCE

    def spend(self, seconds: float) -> None:
        now = monotonic()
        earned, self._refilled_at = self._share * (now - self._refilled_at), now
        self.left = min(self.left + earned, _LARGEST_ALLOWANCE) - seconds


_everything, _calls = _Account(0.01), _Account(0.004)
_idle = 1.0  # the share of the recent time in which the device had nothing to do; 1 without one


def note_device(is_idle: bool) -> None:
    global _idle
    _idle += (is_idle - _idle) / _REMEMBERED_SAMPLES


def _felt(seconds: float) -> float:
    """A host that is ahead of its device has time to spare, so our work hardly delays the job."""
    return seconds * min(_WHILE_BUSY + 4 * _idle, 1.0)


def spend(seconds: float) -> None:
    _everything.spend(_felt(seconds))


def spend_on_calls(seconds: float) -> None:
    felt = _felt(seconds)
    _everything.spend(felt)
    _calls.spend(felt)


def are_calls_too_dear() -> bool:
    return _everything.left < 0 and _calls.left < 0


def scale() -> float:
    """By how much work that can be thinned out should multiply its usual share of the time."""
    return 1.0 if _everything.left > _LOW_ALLOWANCE else _LEAN
