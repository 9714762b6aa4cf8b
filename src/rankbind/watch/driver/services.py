"""What the leader uses outside the job: the scheduler, and the command of --notify."""

from __future__ import annotations

import os

from ...base.records import TYPE_CHECKING
from .background import Background

if TYPE_CHECKING:
    from ..protocol.state import Limit
    from .guard import GuardedLoop
    from .notifier import Notifier
    from .scheduler import Scheduler
    from .slurm_job import SlurmJob


class Services:
    """Each is imported only when it is needed, to keep the start quick."""

    def __init__(
        self,
        loop: GuardedLoop,
        helpers: set[int],
        notify: str,
        admitted: tuple[SlurmJob, Limit] | None,
    ) -> None:
        self._loop, self._background = loop, Background(loop, helpers)
        self._job = admitted[0] if admitted else None  # under --requeue
        self.first_limit = admitted[1] if admitted else None
        self.notifier: Notifier | None = None
        if notify:
            from . import notifier

            self.notifier = notifier.Notifier(loop, self._background, notify)

    def scheduler(self) -> Scheduler | None:
        # Without a slurm.conf, as in a container, scontrol would search DNS for a controller.
        is_in_reach = "SLURM_JOB_ID" in os.environ and os.path.isfile(os.getenv("SLURM_CONF", ""))
        if not (self._job or is_in_reach):
            return None
        from .scheduler import Scheduler
        from .slurm_job import SlurmJob

        return Scheduler(self._loop, self._background, self._job or SlurmJob(os.environ))
