"""When samples are due, and for how much time each one stands.

Time is cut into cells, and one sample is due in each, at a point that no period of the script's
can match. A sample has to wait for the GIL, but the cells do not move for that. So a sample that
comes late, at the end of a call that has held the GIL, stands for all the cells that have passed.
"""

from __future__ import annotations

import sys

from . import budget
from .hints import Any

_ALLOWED = 0.0035  # the share of the time for samples
_SHORTEST_CELL, _USUAL_CELL, _LONGEST_CELL = 0.02, 0.1, 0.25  # seconds
GOLDEN_RATIO = 0.6180339887  # its multiples form a pattern that no period can match
_RUSAGE_THREAD, _RUSAGE_LONGS, _VOLUNTARY_SWITCHES = 1, 18, 16


class Schedule:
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
        affordable = self._cost / (_ALLOWED * budget.scale())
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


class Sleeps:
    """How often this thread has slept. That tells a wait for the GIL from a wait for a CPU."""

    def __init__(self) -> None:
        self._getrusage: Any = None
        self._usage: Any = None

    def count(self) -> int:
        """0 until the script has imported ctypes. `resource` might hide a module of its own."""
        if self._usage is None:
            ctypes = sys.modules.get("ctypes")
            if sys.platform != "linux" or not ctypes or not hasattr(ctypes, "pythonapi"):
                return 0
            self._getrusage = ctypes.PyDLL(None).getrusage
            self._usage = (ctypes.c_long * _RUSAGE_LONGS)()
        self._getrusage(_RUSAGE_THREAD, self._usage)
        return int(self._usage[_VOLUNTARY_SWITCHES])
