"""The supervisor's state and helper processes, which last over all attempts."""

from __future__ import annotations

from ..base.hints import TYPE_CHECKING, Callable
from ..base.options import Options
from . import error_files
from .loop import Loop
from .model import LocalJob
from .processes import adopt_orphans, has_terminal, own_children, signal
from .signals import Receiver
from .watchdog import Watchdog
from .witness import Witness

if TYPE_CHECKING:
    from .logs import Logs

DEFAULT_TIMEOUT = 30.0  # of --shutdown-timeout


class Shared:
    def __init__(
        self,
        local_job: LocalJob,
        options: Options,
        hook_folder: str | None,
        on_signals: Callable[[list[int]], None],
    ) -> None:
        """The watchdog removes `hook_folder` if this process is killed."""
        self.local_job = local_job  # replaced for each attempt
        self._has_timeout = options.shutdown_timeout is not None
        self.timeout = (
            DEFAULT_TIMEOUT if options.shutdown_timeout is None else options.shutdown_timeout
        )
        # A launcher's task stays in our process group, where the launcher's signals reach it. Ranks
        # on a terminal stay there too, for the shell's job control. Other ranks each get a session
        # of their own.
        self.own_sessions = local_job.starts_ranks and not has_terminal()
        # Whether we wait for the processes that ranks leave behind, and end them after a failure.
        # Under a launcher, the launcher does that.
        self.tidies = local_job.starts_ranks or self._has_timeout or options.max_restarts > 0
        self.received: dict[int, float] = {}  # when each signal last came
        self.ended_by: int | None = None  # the signal by which the job was ended from outside
        # Our children that are not the ranks'. A script's `helper & exec rankbind` leaves us some.
        self.helpers = own_children() if self.tidies else set()
        self.logs: Logs | None = None
        if options.handles_output:
            from . import logs

            self.logs = logs.Logs(local_job, options)
        if self.tidies:
            adopt_orphans()
        self.loop = Loop()
        self.receiver = Receiver(self.loop, on_signals)
        self.folder = error_files.make_private_folder("rankbind-")  # node-local; gone at the end
        self.watchdog = Watchdog([*filter(None, (self.folder, hook_folder))], self.own_sessions)
        self.witness = Witness(self.own_sessions)

    @property
    def is_in_schedulers_grace(self) -> bool:
        """After a SIGTERM from outside, its sender decides when to kill, unless the user has."""
        return self.ended_by == signal.SIGTERM and not self._has_timeout
