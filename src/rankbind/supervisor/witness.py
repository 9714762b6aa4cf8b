"""Finding out whether a signal was sent to the supervisor alone, or to the ranks too.

A terminal and mpirun signal a whole process group, and Slurm may signal every process of a step.
The receiver cannot see that. We therefore keep an idle process, the witness, beside the ranks, with
all signals blocked. A signal that is pending there has reached the ranks too. The witness is `cat`,
so that a search by name such as `pkill rankbind` does not find it.
"""

from __future__ import annotations

import os
import time

from ..base import procfs
from .processes import fork_helper, is_launcher_busy, send, signal

_SHORTEST_WAIT = 0.02
_LONGEST_WAIT = 0.2


class Witness:
    def __init__(self, own_session: bool) -> None:
        self._own_session = own_session
        self._seen: set[int] = set()
        self._reader, _ = os.pipe()  # its stdin; we keep the other end open, so it exits when we do
        self.pid: int | None = None

    def start(self) -> None:
        """Call this after the ranks have started, or it would record signals that they missed."""
        self.dismiss()
        self._seen.clear()
        self.pid = self._spawn()

    def _spawn(self) -> int | None:
        streams = [(os.POSIX_SPAWN_DUP2, self._reader, number) for number in (0, 1, 2)]
        others = [(os.POSIX_SPAWN_CLOSE, number) for number in procfs.descriptors() if number > 2]
        try:
            if self._own_session:  # conda's Pythons cannot ask posix_spawn for a session
                return fork_helper(self._become_cat, [self._reader])
            actions, blocked = [*streams, *others], signal.valid_signals()
            return os.posix_spawnp("cat", ["cat"], {}, file_actions=actions, setsigmask=blocked)
        except (OSError, NotImplementedError):
            return None  # then every signal is passed on

    def _become_cat(self) -> None:
        for number in (0, 1, 2):
            os.dup2(self._reader, number)
        os.execvpe("cat", ["cat"], {})

    def also_got(self, numbers: set[int]) -> set[int]:
        """Which of these signals, which we have just received, the witness has received too."""
        if self.pid is None or not numbers:
            return set()
        start = time.monotonic()
        while not numbers <= self._seen | procfs.signal_set(self.pid, "ShdPnd"):
            # The sender may still be going through its list of processes.
            waited = time.monotonic() - start
            if waited > _LONGEST_WAIT or (waited > _SHORTEST_WAIT and not is_launcher_busy()):
                break
            time.sleep(0.005)
        # Pending signals cannot be cleared, so start a new witness.
        if procfs.signal_set(self.pid, "ShdPnd"):
            old, self.pid = self.pid, self._spawn()
            self._seen |= procfs.signal_set(old, "ShdPnd")
            _end(old)
        found = self._seen & numbers
        self._seen -= found
        return found

    def dismiss(self) -> None:
        if self.pid is not None:
            _end(self.pid)


def _end(pid: int) -> None:
    try:
        if os.waitpid(pid, os.WNOHANG)[0] == 0:
            send(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    except ChildProcessError:
        pass  # already reaped, so the number is no longer ours to signal
