"""The time that Python's collector takes.

A callback written in Python would run the script's signal handlers, and the collector swallows what
they raise, Ctrl-C included. So this one is put together from parts that are written in C.
"""

from __future__ import annotations

import gc
from _collections import deque  # type: ignore[import-not-found]
from _functools import partial  # type: ignore[import-not-found]
from itertools import accumulate
from time import perf_counter_ns


def _adding_the_time_to(total: deque[int]) -> property:
    return property(partial(next, map(total.append, accumulate(iter(perf_counter_ns, None)))))


class Collector:
    def __init__(self) -> None:
        # The sums of the clock's readings; they differ by the time spent collecting.
        self._starts, self._stops = deque([0], 1), deque([0], 1)
        self._spent = 0
        start, stop = _adding_the_time_to(self._starts), _adding_the_time_to(self._stops)
        phases = type("Phases", (), {"start": start, "stop": stop})()
        self._callback = partial(getattr, phases)  # called with "start" or "stop"
        gc.callbacks.append(self._callback)

    def seconds(self) -> float:
        starts = self._starts[0]
        spent = self._stops[0] - starts  # far below zero during a collection
        if starts == self._starts[0]:
            self._spent = max(self._spent, spent)
        return self._spent / 1e9

    def remove(self) -> None:
        if self._callback in gc.callbacks:
            gc.callbacks.remove(self._callback)
