"""The supervisor, which stays as the ranks' parent for one attempt or several."""

from __future__ import annotations

import os
import time

from ..base import files
from ..base.options import Options
from .attempt import Attempt
from .listener import Listener
from .model import LocalJob
from .processes import signal
from .shared import Shared


def supervise(local_job: LocalJob, options: Options) -> int:
    """Run the ranks once. Returns the first failure's status, which is negative for a signal."""
    with Parent(local_job, options) as parent:
        return parent.exit_status(parent.run(Listener()).status)


class Parent(Shared):
    # `run` sets these before the loop first runs.
    _attempt: Attempt
    _listener: Listener

    def __init__(
        self, local_job: LocalJob, options: Options, hook_folder: str | None = None
    ) -> None:
        super().__init__(local_job, options, hook_folder, self._take_signals)
        self._is_interrupted = False

    def __enter__(self) -> Parent:
        return self

    def __exit__(self, *_: object) -> None:
        if self.folder:
            files.remove_tree(self.folder)
        self.witness.dismiss()
        self.watchdog.dismiss()

    def run(self, listener: Listener, number: int = 0) -> Attempt:
        """Start the children, and return once they have ended and we have cleaned up."""
        self._listener = listener
        self._attempt = attempt = Attempt(self, number, listener.rank_ended)
        attempt.start(listener.variables)
        listener.started(attempt)
        attempt.wait()
        return attempt

    def exit_status(self, status: int) -> int:
        """After Ctrl-C we must die of SIGINT, or a calling shell would run its next command."""
        has_killed = self._attempt.has_killed
        if self._is_interrupted and (has_killed or (status and self.local_job.starts_ranks)):
            return -signal.SIGINT
        return status

    def _take_signals(self, numbers: list[int]) -> None:
        while numbers:
            reached = self.witness.also_got(set(numbers) - {signal.SIGCHLD, signal.SIGCONT})
            # One Ctrl-C may come twice: from the terminal, and from a wrapper that passes it on.
            later = [n for n in self.receiver.take() if n != signal.SIGINT or n not in numbers]
            for number in dict.fromkeys(numbers):
                if number != signal.SIGCHLD:
                    self._take_signal(self._attempt, number, number in reached)
            numbers = later
        self._reap(self._attempt)

    def _take_signal(self, attempt: Attempt, number: int, reached_ranks: bool) -> None:
        self.received[number] = time.monotonic()
        attempt.family.forward(number, reached_ranks)
        if number in self.receiver.ignored:
            return  # as under nohup: it matters only to a rank that has set a handler
        if number == signal.SIGINT:
            self._interrupt(attempt)
        elif number == signal.SIGTERM:
            self.ended_by = number
            if self._has_timeout:
                attempt.start_kill_timer()
        elif number in (signal.SIGHUP, signal.SIGQUIT) and not attempt.running:
            self.ended_by = self.ended_by or number
        self._listener.signalled(attempt, number)

    def _interrupt(self, attempt: Attempt) -> None:
        if self._is_interrupted:
            attempt.kill("interrupted a second time")
            return
        self._is_interrupted = True
        self.ended_by = signal.SIGINT
        attempt.start_kill_timer()
        # Under a launcher, only rank 0's supervisor prints this.
        if self.local_job.starts_ranks or not self.local_job.children[0].rank:
            attempt.say(
                f"interrupted: the ranks have {self.timeout:g} s to stop (--shutdown-timeout). "
                "Ctrl-C again kills them."
            )

    def _reap(self, attempt: Attempt) -> None:
        while True:
            try:
                pid, raw_status = os.waitpid(-1, os.WNOHANG)  # any child, as we adopt orphans
            except ChildProcessError:
                return
            if pid == 0:
                return
            self.helpers.discard(pid)
            if pid in attempt.running:
                attempt.child_ended(pid, os.waitstatus_to_exitcode(raw_status))
