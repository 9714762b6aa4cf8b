"""Which of the calls that the host has issued its device has reached.

The host only queues a collective, often whole steps ahead. An event in front of each call tells
when the device gets there. Events are asked only while the host makes no progress, so a healthy
job pays for recording them and nothing else.
"""

from __future__ import annotations

from . import device
from .facts import Queue
from .hints import Any
from .rank import Rank

_EVENTS = 1024  # a launch queue holds no more, so the oldest one has always been reached
_ASKED_AFTER = 0.25  # seconds without a new call


class DeviceQueue:
    def __init__(self) -> None:
        # A ring buffer of events, each with the log's rings of the calls that follow it.
        self._marks: list[tuple[Any, tuple[int, ...]]] = [(None, ())] * _EVENTS
        self._count = self._count_seen = self._count_asked = 0
        self._quiet = 0.0
        self._open: list[int] = []  # the numbers of the marks that were unreached at the last look

    def mark(self, rings: tuple[int, ...]) -> None:
        """Before one call, or before a graph's replay with all of its calls."""
        slot = self._count % _EVENTS
        if (event := device.mark(event=self._marks[slot][0])) is not None:
            self._marks[slot] = event, rings
            self._count += 1

    def forget(self) -> None:
        self._marks = [(event, ()) for event, _ in self._marks]

    def sample(self, me: Rank, elapsed: float) -> None:
        count, me.facts.queue = self._count, None
        self._quiet += elapsed
        if count != self._count_seen:
            self._count_seen, self._quiet = count, 0.0
        if self._quiet < _ASKED_AFTER or (is_idle := device.is_idle()) is None:
            return
        if not me.facts.hooks_calls:
            me.facts.queue = Queue(is_idle)
            return
        oldest = max(count - _EVENTS, 0)
        asked = [n for n in self._open if n >= oldest]
        asked += range(max(self._count_asked, oldest), count)
        answers = {n: device.has_reached(self._marks[n % _EVENTS][0]) for n in asked}
        if None in answers.values() or count != self._count:
            return
        still_open = [n for n in asked if not answers[n]]
        if count == self._count_asked and still_open != self._open:
            me.progress += 1  # the device gets on, however long its host has waited
        self._open, self._count_asked = still_open, count
        unreached: dict[int, int] = {}
        for number in still_open:
            for ring in self._marks[number % _EVENTS][1]:
                unreached[ring] = unreached.get(ring, 0) + 1
        me.facts.queue = Queue(is_idle, tuple(unreached.items()))
