"""The supervisor's event loop, for file descriptors and timers."""

from __future__ import annotations

import select
import time

from ..base.hints import Callable

_LONGEST_POLL = 3600.0  # poll counts milliseconds in a C int


class Timer:
    def __init__(self, due: float, callback: Callable[[], object]) -> None:
        self.due = due
        self.callback = callback
        self.is_pending = True

    def cancel(self) -> None:
        self.is_pending = False


class Loop:
    """Callbacks take no arguments, must not block, and must not run the loop themselves."""

    def __init__(self) -> None:
        self._poll = select.poll()
        self._readers: dict[int, Callable[[], object]] = {}
        self._timers: list[Timer] = []

    def add_reader(self, descriptor: int, callback: Callable[[], object]) -> None:
        """The callback also runs at the end of the data, and on an error."""
        self._readers[descriptor] = callback
        self._poll.register(descriptor, select.POLLIN)

    def remove_reader(self, descriptor: int) -> None:
        """Call it before closing the descriptor."""
        if self._readers.pop(descriptor, None):
            self._poll.unregister(descriptor)

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        timer = Timer(time.monotonic() + seconds, callback)
        self._timers.append(timer)
        return timer

    def run_until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """False if the time ran out first."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not condition():
            if time.monotonic() >= deadline:
                return False
            self._run_once(deadline)
        return True

    def _run_once(self, deadline: float) -> None:
        self._timers = [timer for timer in self._timers if timer.is_pending]
        wake_at = min([deadline, *(timer.due for timer in self._timers)])
        seconds = max(0.0, min(wake_at - time.monotonic(), _LONGEST_POLL))
        for descriptor, _ in self._poll.poll(seconds * 1000):
            if callback := self._readers.get(descriptor):  # an earlier callback may have removed it
                callback()
        now = time.monotonic()
        for timer in sorted(self._timers, key=lambda timer: timer.due):
            if timer.is_pending and timer.due <= now:
                timer.is_pending = False
                timer.callback()
