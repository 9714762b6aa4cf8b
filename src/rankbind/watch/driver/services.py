"""What the leader uses outside the job: the scheduler, and the command of --notify."""

from __future__ import annotations

import os
import time

from ...base.errors import RankbindError
from ...base.hints import TYPE_CHECKING, Callable
from ...base.text import count, say
from ..protocol.state import Limit, Requeue
from .background import Background
from .guard import GuardedLoop

if TYPE_CHECKING:
    from .notifier import Notifier
    from .slurm_job import SlurmJob

_SHORTEST_POLL, _LONGEST_POLL = 2.0, 60.0
_STEPS_POLL = 0.5
_SECOND_STEP_WAITS = 3.0  # for the step that was first to requeue the job


class Services:
    """Slurm's job and the notifier are imported only when needed, to keep the start quick."""

    def __init__(
        self, loop: GuardedLoop, helpers: set[int], notify: str, admitted: SlurmJob | None
    ) -> None:
        self._loop, self.background = loop, Background(loop, helpers)
        self.admitted = admitted  # under --requeue
        self.notifier: Notifier | None = None
        if notify:
            from . import notifier

            self.notifier = notifier.Notifier(loop, self.background, notify)

    def slurm_job(self) -> SlurmJob | None:
        # Without a slurm.conf, as in a container, scontrol would search DNS for a controller.
        is_in_reach = "SLURM_JOB_ID" in os.environ and os.path.isfile(os.getenv("SLURM_CONF", ""))
        if self.admitted or not is_in_reach:
            return self.admitted
        from .slurm_job import SlurmJob

        return SlurmJob(os.environ)

    def follow(self, job: SlurmJob, limit: Limit, hear: Callable[[Limit], None]) -> None:
        """The limit may be changed at any time. The nearer it is, the more often we ask."""

        def answered(description: str) -> None:
            self.follow(job, job.limit(description) or limit, hear)

        hear(limit)
        pause = min(max((limit.ends_at - time.monotonic()) / 20, _SHORTEST_POLL), _LONGEST_POLL)
        self._loop.call_later(pause, lambda: self.background.start(job.describe, answered))

    def note_training(self, job: SlurmJob, since: float) -> None:
        self.background.start(lambda: job.note_training(since), lambda _: None)

    def requeue(self, job: SlurmJob, action: Requeue, hear: Callable[[Limit], None]) -> None:
        """`hear` gets the outcome."""

        def await_other_steps() -> None:
            """A requeue would end them too, perhaps in the middle of a checkpoint."""
            if job.other_steps() and time.monotonic() < action.deadline:
                self._loop.call_later(_STEPS_POLL, await_other_steps)
            else:
                self._loop.call_later(0 if job.is_first_to_requeue() else _SECOND_STEP_WAITS, ask)

        def ask() -> None:
            # This blocks the loop on purpose. The ranks have ended or are out of time. And the
            # SIGTERM that the requeue brings must not let us exit before bad hosts are excluded.
            try:
                hear(Limit(fate=job.requeue()))
            except RankbindError as error:
                hear(Limit(refusal=error.message))

        if action.is_counted:
            job.count_requeue()
        job.end_step()
        if others := job.other_steps():
            say(f"the requeue waits for {count(others, 'other step')} with --requeue")
        await_other_steps()
