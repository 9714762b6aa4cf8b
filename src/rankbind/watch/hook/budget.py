"""The hook measures its own cost, and sees less rather than take over 1% of the job's time.

The allowance grows with the time that has passed, so a burst of calls is paid for by quiet times.
When it runs low, samples and timing events become rarer. The log of collectives cannot be taken up
again once it has stopped. So it stops only when the allowance is used up, and the log itself has
taken a large part of it.
"""

from __future__ import annotations

from time import monotonic

_FIRST_ALLOWANCE, _LOW_ALLOWANCE, _LARGEST_ALLOWANCE = 0.1, 0.05, 5.0  # seconds
_LEAN = 0.25
_WHILE_BUSY = 0.2  # the part of our time that counts while the device never idles
_REMEMBERED_SAMPLES = 10
_FOR_SAMPLES = 0.0035  # a share of the time
_SHORTEST_CELL, _USUAL_CELL, _LONGEST_CELL = 0.02, 0.1, 0.25  # seconds
GOLDEN_RATIO = 0.6180339887  # its multiples form a pattern that no period can match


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


def spend(seconds: float, on_calls: bool = False) -> None:
    """A host that is ahead of its device has time to spare, so our work hardly delays the job."""
    felt = seconds * min(_WHILE_BUSY + 4 * _idle, 1.0)
    _everything.spend(felt)
    if on_calls:
        _calls.spend(felt)


def are_calls_too_dear() -> bool:
    return _everything.left < 0 and _calls.left < 0


def scale() -> float:
    """By how much work that can be thinned out should multiply its usual share of the time."""
    return 1.0 if _everything.left > _LOW_ALLOWANCE else _LEAN


class Schedule:
    """When samples are due, and for how much time each one stands.

    Time is cut into cells, and one sample is due in each, at a point that no period of the script's
    can match. A sample has to wait for the GIL, but the cells do not move for that. So a sample
    that comes late, after a call that has held the GIL, stands for all the cells that have passed.
    """

    def __init__(self, now: float) -> None:
        self.due = now
        self._counted = self._cell_ends = now
        self._phase = 0.0
        self._cell = _USUAL_CELL
        self._cost = 100e-6  # of a sample

    def adapt(self, cost: float, stepped: float | None) -> None:
        """Choose the length of the next cells, after a sample that has taken `cost` seconds.

        `stepped` is the time since the first step. Cells are short at first, for a short job.
        """
        self._cost *= 1.05 if cost > self._cost else 1 / 1.05  # so it follows the median
        wanted = _USUAL_CELL if stepped is None else min(stepped / 2000, _USUAL_CELL)
        affordable = self._cost / (_FOR_SAMPLES * scale())
        self._cell = min(max(wanted, affordable, _SHORTEST_CELL), _LONGEST_CELL)

    def take(self, now: float) -> float:
        """The seconds of the cells whose samples have fallen due by `now`."""
        if now < self.due:
            return 0.0
        cell = self._cell
        passed = max((now - self._cell_ends) // cell, 0)
        begins, self._phase = self._cell_ends + passed * cell, self._phase + passed * GOLDEN_RATIO
        self._cell_ends = begins
        while self.due <= now:
            begins, self._phase = self._cell_ends, (self._phase + GOLDEN_RATIO) % 1
            self.due, self._cell_ends = begins + self._phase * cell, begins + cell
        seconds, self._counted = begins - self._counted, begins
        return seconds
