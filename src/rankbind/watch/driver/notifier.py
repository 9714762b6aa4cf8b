"""--notify: the user's command, with the job's record on its stdin."""

from __future__ import annotations

import time
from collections.abc import Callable

from ...base.text import say
from ...findings.catalogue import SLOWDOWNS
from .. import record_file
from ..protocol import Phase
from ..protocol.state import Action, Announce, State
from ..record import JobRecord
from ..step_variable import LAST_ENDS
from .loop import GuardedLoop, run_shell

TIMEOUT = 10.0
_HEAD_START = 2.0  # for one call over the next, so that their messages arrive in order
_LONGEST_WAIT = 15.0  # at the job's end; more than the command's own time-out
_REQUEUE_TIME = 2.0  # of the job's time limit, kept for the requeue
_NO_VERDICTS = (*SLOWDOWNS, "not-watched")


def run_command(command: str, record: JobRecord) -> str:
    """Returns what has gone wrong, if anything."""
    return run_shell(command, record_file.render(record).encode(), TIMEOUT)


def warn(problem: str) -> None:
    if problem:
        say(f"warning: the command of --notify {problem}")


class Notifier:
    def __init__(self, loop: GuardedLoop, command: str) -> None:
        self._loop, self._command = loop, command
        self._running = 0
        self._last_start = 0.0
        self._queue: list[JobRecord] = []
        self._told_end: str | None = None

    def tell(
        self,
        state: State,
        actions: list[Action],
        whole: Callable[[JobRecord], JobRecord],
        then: Callable[[], None],
    ) -> None:
        """`then` waits for the command only at the job's end, when it would otherwise be killed."""
        for action in actions:
            if isinstance(action, Announce) and action.finding.code not in _NO_VERDICTS:
                # Only the last call's record has an end, by which the command can tell them apart.
                self._add(whole(state.record)._replace(ended=None, end=None, status=None))
        is_last, end = state.phase in Phase.FINAL, state.record.end
        has_ended = is_last or (state.outcome and state.outcome.is_from_outside)  # SIGKILL may come
        is_ours = state.settings.spares is None or end in LAST_ENDS
        if has_ended and is_ours and end != self._told_end:
            self._told_end = end
            self._add(whole(state.record))
        deadline = time.monotonic() + (_LONGEST_WAIT if is_last else 0.0)
        if state.phase == Phase.REQUEUING:
            deadline = min(deadline, state.limit.ends_at - _REQUEUE_TIME)
        self._when_idle(then, deadline)

    def _when_idle(self, then: Callable[[], None], deadline: float) -> None:
        if (self._running or self._queue) and time.monotonic() < deadline:
            self._loop.call_later(0.02, lambda: self._when_idle(then, deadline))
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
        self._loop.in_background(lambda: run_command(self._command, record), self._done)

    def _done(self, problem: str) -> None:
        self._running -= 1
        warn(problem)
        self._start_next()
