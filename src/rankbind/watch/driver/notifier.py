"""--notify: the user's command, with the job's record on its stdin."""

from __future__ import annotations

import time
from collections.abc import Callable

from ...base.text import say
from ...findings.catalogue import SLOWDOWNS, Finding
from .. import record_file
from ..record import JobRecord
from .background import Background, run_shell
from .guard import GuardedLoop

TIMEOUT = 10.0
_HEAD_START = 2.0  # for one call over the next, so that their messages arrive in order
_NO_VERDICTS = (*SLOWDOWNS, "not-watched")


def run_command(command: str, record: JobRecord) -> str:
    """Returns what has gone wrong, if anything."""
    return run_shell(command, record_file.render(record).encode(), TIMEOUT)


def warn(problem: str) -> None:
    if problem:
        say(f"warning: the command of --notify {problem}")


class Notifier:
    def __init__(self, loop: GuardedLoop, background: Background, command: str) -> None:
        self._loop, self._background, self._command = loop, background, command
        self._running = 0
        self._last_start = 0.0
        self._queue: list[JobRecord] = []
        self._told_end: str | None = None

    def verdict(self, found: Finding, record: JobRecord) -> None:
        """Only the last call's record has an end, by which the command can tell them apart."""
        if found.code not in _NO_VERDICTS:
            self._add(record._replace(ended=None, end=None, status=None))

    def end(self, record: JobRecord) -> None:
        if record.end != self._told_end:
            self._told_end = record.end
            self._add(record)

    def when_idle(self, then: Callable[[], None], deadline: float) -> None:
        if (self._running or self._queue) and time.monotonic() < deadline:
            self._loop.call_later(0.02, lambda: self.when_idle(then, deadline))
        else:
            then()

    def _add(self, record: JobRecord) -> None:
        self._queue.append(record)
        self._start_next()

    def _start_next(self) -> None:
        if not self._queue or (self._running and time.monotonic() < self._last_start + _HEAD_START):
            return
        record = self._queue.pop(0)
        self._running += 1
        self._last_start = time.monotonic()
        self._loop.call_later(_HEAD_START, self._start_next)
        try:
            self._background.start(lambda: run_command(self._command, record), self._done)
        except OSError as error:
            self._done(f"cannot start: {error.strerror}")

    def _done(self, problem: str) -> None:
        self._running -= 1
        warn(problem)
        self._start_next()
