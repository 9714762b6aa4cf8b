"""Keeping the leader informed of the job's time limit and fate, and requeueing for it."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress

from ...base.errors import RankbindError
from ..protocol.state import Limit
from ..record import REQUEUED
from .background import Background
from .guard import GuardedLoop
from .slurm_job import SlurmJob

_SHORTEST_POLL, _LONGEST_POLL = 2.0, 60.0
_LAST_QUESTION = 1.5  # after a signal, Slurm may soon kill us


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
        for _ in range(2):  # that signal may still be on its way, and end the first scontrol
            if limit := self.job.limit(self.job.describe(_LAST_QUESTION / 2)):
                if limit.fate == REQUEUED:
                    self.job.set_logs_aside()
                return limit
        return None

    def requeue(self) -> Limit:
        try:
            return Limit(fate=self.job.requeue())
        except RankbindError as error:
            return Limit(refusal=error.message)

    def forbid_requeue(self) -> None:
        with suppress(RankbindError):
            self.job.forbid_requeue()
