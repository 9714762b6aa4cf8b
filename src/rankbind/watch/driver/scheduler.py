"""Keeps the leader informed of the job's time limit and fate, and requeues the job for it."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress

from ...base.errors import RankbindError
from ...base.text import count, say
from ..protocol.state import ExpectRequeue, Limit, NoteTraining, Requeue
from ..record import REQUEUED
from .background import Background
from .guard import GuardedLoop
from .slurm_job import SlurmJob

_SHORTEST_POLL, _LONGEST_POLL = 2.0, 60.0
_LAST_QUESTION = 1.5  # after a signal, Slurm may soon kill us
_STEPS_POLL = 0.5
_SECOND_STEP_WAITS = 3.0  # for the step that was first to requeue the job


class Scheduler:
    def __init__(self, loop: GuardedLoop, background: Background, job: SlurmJob) -> None:
        self._loop, self._background, self.job = loop, background, job

    def follow(self, limit: Limit, hear: Callable[[Limit], None]) -> None:
        """The limit may be changed at any time. The nearer it is, the more often we ask."""

        def answered(description: str) -> None:
            self.follow(self.job.limit(description) or limit, hear)

        def ask() -> None:
            try:
                self._background.start(self.job.describe, answered)
            except OSError:
                answered("")

        hear(limit)
        left = limit.ends_at - time.monotonic()
        self._loop.call_later(min(max(left / 20, _SHORTEST_POLL), _LONGEST_POLL), ask)

    def explain_signal(self) -> Limit | None:
        """The same SIGTERM stands for a cancel, the time limit, a preemption and a requeue."""
        limit = self.job.limit(self.job.describe(_LAST_QUESTION))
        if limit and limit.fate == REQUEUED:
            self.job.set_logs_aside()
            self.job.exclude_bad_hosts()
        return limit

    def carry_out(
        self, action: Requeue | ExpectRequeue | NoteTraining, hear: Callable[[Limit], None]
    ) -> None:
        """`hear` gets the outcome of a requeue."""
        if isinstance(action, NoteTraining):
            with suppress(OSError):
                self._background.start(lambda: self.job.note_training(action.since), lambda _: None)
        elif isinstance(action, ExpectRequeue):
            self.job.count_requeue()
            if action.forbids_others or self.job.other_steps():
                with suppress(RankbindError):
                    self.job.forbid_requeue()
        else:
            if action.is_counted:
                self.job.count_requeue()
            self.job.end_step()
            if others := self.job.other_steps():
                say(f"the requeue waits for {count(others, 'other step')} with --requeue")
            self._await_other_steps(action.deadline, hear)

    def _await_other_steps(self, deadline: float, hear: Callable[[Limit], None]) -> None:
        """A requeue would end them too, perhaps in the middle of a checkpoint."""
        if self.job.other_steps() and time.monotonic() < deadline:
            self._loop.call_later(_STEPS_POLL, lambda: self._await_other_steps(deadline, hear))
        else:
            delay = 0.0 if self.job.is_first_to_requeue() else _SECOND_STEP_WAITS
            self._loop.call_later(delay, lambda: hear(self._requeue()))

    def _requeue(self) -> Limit:
        try:
            return Limit(fate=self.job.requeue())
        except RankbindError as error:
            return Limit(refusal=error.message)
