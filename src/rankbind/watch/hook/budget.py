"""The hook measures its own cost, and sees less rather than take over 1% of the job's time.

The allowance grows with the time that has passed, so a burst of calls is paid for by quiet times.
"""

from __future__ import annotations

from time import monotonic

CALLS = "calls"  # the log of collectives, which cannot be taken up again once it has stopped
_SHARE = 0.01
_FIRST_ALLOWANCE, _LARGEST_ALLOWANCE = 0.1, 5.0  # seconds
# What any other kind of work may take: at most, and while the allowance is running out.
_USUAL_SHARE, _LEAN_SHARE = 0.005, 0.001


class _Account:
    def __init__(self, seconds: float) -> None:
        self.left, self._at = seconds, monotonic()

    def refill(self, share: float, most: float) -> float:
        now = monotonic()
        self.left, self._at = min(self.left + share * (now - self._at), most), now
        return self.left


_whole = _Account(_FIRST_ALLOWANCE)
_by_kind: dict[str, _Account] = {}


def spend(kind: str, seconds: float) -> None:
    _whole.left -= seconds
    if kind in _by_kind:
        _by_kind[kind].left -= seconds


def allows(kind: str) -> bool:
    """Work that can pause gives way first, so that the log of collectives lasts longest."""
    left = _whole.refill(_SHARE, _LARGEST_ALLOWANCE)
    if kind == CALLS:
        return left > 0
    if kind not in _by_kind:
        _by_kind[kind] = _Account(_FIRST_ALLOWANCE / 4)
    share = _USUAL_SHARE if left > _FIRST_ALLOWANCE / 2 else _LEAN_SHARE
    return _by_kind[kind].refill(share, _FIRST_ALLOWANCE) > 0
