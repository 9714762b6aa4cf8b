"""A wait with a deadline, which says at growing intervals what it is waiting for."""

from __future__ import annotations

import os
import time

from ..base.errors import RankbindError
from ..base.hints import Callable
from ..base.text import say

_FIRST_REPORT = 30.0
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 2.0
_ADVICE = "look at why they did not start, start every rank through rankbind, or raise --timeout"


class Deadline:
    def __init__(self, timeout: float, speaks: bool = False) -> None:
        self._start = time.monotonic()
        self._end = self._start + timeout
        self._speaks = speaks  # one rank of a node speaks for it
        self._next_report = min(_FIRST_REPORT, timeout / 2)

    @property
    def waited(self) -> float:
        return time.monotonic() - self._start

    @property
    def left(self) -> float:
        return max(0.0, self._end - time.monotonic())

    def pause(self) -> float:
        """Between tries: brief at first, then long, and never the same on thousands of ranks."""
        longest = min(max(_SHORTEST_PAUSE, self.waited / 3), _LONGEST_PAUSE)
        return min(longest * (0.5 + os.urandom(1)[0] / 512), self.left)

    def shorten(self, seconds: float) -> None:
        self._end = min(self._end, time.monotonic() + seconds)

    def report_within(self, seconds: float) -> None:
        self._next_report = min(self._next_report, seconds)

    def check(self, awaited: Callable[[], str], fix: str = "") -> None:
        """Raise if the time is up. Until then, say now and then what we are waiting for."""
        if not self.left:
            raise self.missed(awaited(), fix)
        if self._speaks and self.waited >= self._next_report:
            say(f"waiting for {awaited()} ({self.waited:.0f} s so far, {self.left:.0f} s left)")
            self._next_report = max(2 * self._next_report, _FIRST_REPORT)

    def missed(self, awaited: str, fix: str = "") -> RankbindError:
        return RankbindError(
            f"gave up after {self.waited:.0f} s waiting for {awaited}", fix or _ADVICE
        )
