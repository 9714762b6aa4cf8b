"""A helper process that kills or stops the ranks when the supervisor is killed or stopped.

The supervisor cannot catch SIGKILL or SIGSTOP, so it cannot pass them on itself.
"""

from __future__ import annotations

import os
import select

from ..base import files, procfs
from ..base.text import say
from .processes import fork_helper, send, signal, signal_trees

_STOP_POLL_MS = 500


class Watchdog:
    """The helper reads pids from a pipe, and takes the pipe's end as the supervisor's death."""

    def __init__(self, folders: list[str], own_sessions: bool) -> None:
        """With `own_sessions`, a signal to the supervisor's process group misses the ranks."""
        reader, self._writer = os.pipe()
        parent = os.getpid()
        self.pid = fork_helper(lambda: _watch(reader, parent, folders, own_sessions), [2, reader])
        os.close(reader)

    def guard(self, pid: int) -> None:
        self._tell(pid)

    def forget(self, pid: int) -> None:
        self._tell(-pid)

    def _tell(self, number: int) -> None:
        try:
            os.write(self._writer, b"%11d\n" % number)
        except OSError:
            pass  # the watchdog was killed, but the job can still run

    def dismiss(self) -> None:
        os.close(self._writer)
        try:
            os.waitpid(self.pid, 0)
        except ChildProcessError:
            pass


def _watch(reader: int, parent: int, folders: list[str], own_sessions: bool) -> None:
    guarded: dict[int, str] = {}  # with start times, as pids are reused
    are_stopped = False
    poll = select.poll()
    poll.register(reader, select.POLLIN)
    while True:
        if poll.poll(_STOP_POLL_MS if own_sessions else None):
            if not (messages := os.read(reader, 12 * 1024)):  # each message has 12 bytes
                break
            for number in map(int, messages.split()):
                if number > 0:
                    guarded[number] = procfs.start_time(number)
                else:
                    guarded.pop(-number, None)
        elif (procfs.state(parent) == "T") != are_stopped:
            are_stopped = not are_stopped  # Open MPI suspends a job with SIGSTOP
            for pid in _still_ours(guarded):
                send(-pid, signal.SIGSTOP if are_stopped else signal.SIGCONT)
    had_survivors = own_sessions and any(map(procfs.is_running, _still_ours(guarded)))
    signal_trees(_still_ours(guarded), signal.SIGKILL)
    for folder in folders:
        files.remove_tree(folder)
    if had_survivors:
        say(f"killed the ranks on {os.uname().nodename}: their parent has died")


def _still_ours(guarded: dict[int, str]) -> list[int]:
    """Leave out reused pids. Keep an ended process, since its process group may live on."""
    return [pid for pid, started in guarded.items() if procfs.start_time(pid) in (started, "")]
