"""The watcher's view of the parent's event loop. A bug in the watcher must not end the job."""

from __future__ import annotations

from ...base.hints import Callable
from ...supervisor.loop import Loop, Timer


class GuardedLoop:
    """After the first exception in a callback, `on_error` is called, and no other callback is."""

    def __init__(self, loop: Loop, on_error: Callable[[Exception], None]) -> None:
        self._loop, self._on_error = loop, on_error
        self._readers: set[int] = set()
        self.has_failed = False

    def call(self, callback: Callable[[], object]) -> None:
        if self.has_failed:
            return
        try:
            callback()
        except Exception as error:
            self.has_failed = True
            for descriptor in list(self._readers):
                self.remove_reader(descriptor)
            self._on_error(error)

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        return self._loop.call_later(seconds, lambda: self.call(callback))

    def add_reader(self, descriptor: int, callback: Callable[[], object]) -> None:
        self._readers.add(descriptor)
        self._loop.add_reader(descriptor, lambda: self.call(callback))

    def remove_reader(self, descriptor: int) -> None:
        self._readers.discard(descriptor)
        self._loop.remove_reader(descriptor)
