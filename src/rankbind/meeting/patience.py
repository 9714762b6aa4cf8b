"""A wait with a deadline, which says at growing intervals what it is waiting for."""

from __future__ import annotations

import time

from ..base.records import TYPE_CHECKING
from ..base.text import say

if TYPE_CHECKING:
    from collections.abc import Callable

_FIRST_REPORT = 30.0
ADVICE = "look at why they did not start, start every rank through rankbind, or raise --timeout"


class Patience:
    def __init__(self, timeout: float, speaks: bool) -> None:
        self.start = time.monotonic()
        self.deadline = self.start + timeout
        self.speaks = speaks  # one rank of a node speaks for it
        self._next_report = min(_FIRST_REPORT, timeout / 2)

    @property
    def waited(self) -> float:
        return time.monotonic() - self.start

    @property
    def left(self) -> float:
        return max(0.0, self.deadline - time.monotonic())

    @property
    def pause(self) -> float:
        """Between tries: brief at first, for a quick start, then long, to spare the host."""
        return min(0.002 + self.waited / 10, 1.0, self.left)

    def shorten(self, seconds: float) -> None:
        self.deadline = min(self.deadline, time.monotonic() + seconds)

    def report(self, awaited: Callable[[], str]) -> None:
        if self.speaks and self.waited >= self._next_report and self.left:
            say(f"waiting for {awaited()} ({self.waited:.0f} s so far, {self.left:.0f} s left)")
            self._next_report *= 2
