"""The ranks of one attempt and their descendants, and which of them each signal goes to."""

from __future__ import annotations

import os

from ..base import procfs
from ..base.hints import Collection
from .model import Child
from .processes import group_of, has_terminal, send, session_of, signal
from .shared import Shared
from .signals import suspend_self

# These go to a rank's whole process group, to reach the program behind a wrapper script. Other
# signals go to the rank alone, because they would kill its DataLoader workers.
_TO_GROUPS = (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP)


class Family:
    def __init__(self, parent: Shared) -> None:
        self._parent = parent
        self.own_sessions = parent.own_sessions
        self.running: dict[int, Child] = {}
        self.ended: list[int] = []
        self._postponed: set[tuple[int, str]] = set()  # with start times, as pids are reused

    def forward(self, number: int, reached_ranks: bool) -> None:
        """Pass a signal on to the ranks that its sender has missed, so that each gets it once."""
        # Where a launcher started us as its task, only our child gets it, as it would without us.
        stands_in = not self._parent.local_job.starts_ranks
        ranks = list(self.running)
        if reached_ranks:  # only ranks that have left our process group still need it
            ranks = [
                pid for pid in ranks if not self.own_sessions and group_of(pid) != os.getpgrp()
            ]
        if number == signal.SIGCONT:
            self.signal_ranks(list(self.running), number)
        elif number == signal.SIGTSTP:
            self._suspend(ranks)
        elif number == signal.SIGTERM and not stands_in:
            self.terminate(ranks)
        elif number in _TO_GROUPS and not stands_in:
            self.signal_ranks(ranks, number)
        else:
            if number == signal.SIGTERM and ranks:
                self.postpone(procfs.descendants(ranks, procfs.children_by_parent()))
            for pid in ranks:
                send(pid, number)

    def _suspend(self, unreached: list[int]) -> None:
        """Suspend the job. A rank that handles SIGTSTP keeps running, and if all do, so do we."""
        stopping = [pid for pid in self.running if not procfs.catches(pid, signal.SIGTSTP)]
        for pid in set(unreached).difference(stopping):
            send(pid, signal.SIGTSTP)
        if not self.own_sessions:
            self.signal_ranks([pid for pid in unreached if pid in stopping], signal.SIGTSTP)
            if stopping or has_terminal():
                suspend_self()
        elif stopping:
            # SIGTSTP does not stop a process that is in a session of its own.
            self.signal_ranks(stopping, signal.SIGSTOP)
            os.kill(os.getpid(), signal.SIGSTOP)

    def signal_ranks(self, ranks: Collection[int], number: int) -> None:
        """Signal the ranks and their process groups, as a terminal would."""
        if self.own_sessions:
            for rank in ranks:
                if not send(-rank, number):  # it has not made its process group yet
                    send(rank, number)
        elif ranks:
            children = procfs.children_by_parent()
            for rank in ranks:
                for pid in _attached(rank, children):
                    send(pid, number)

    def terminate(self, ranks: Collection[int], only_if_caught: bool = False) -> None:
        """Send SIGTERM to the ranks and their process groups.

        A process that handles SIGTERM may go on to save, and may need its DataLoader workers for
        that. Its forks therefore get the signal only after the ranks have ended.
        """
        children = procfs.children_by_parent()
        if not children:  # there is no /proc
            self.signal_ranks(ranks, signal.SIGTERM)
            return
        for rank in ranks:
            members = _attached(rank, children)
            handlers = [pid for pid in members if _handles_termination(pid)]
            if only_if_caught and not handlers:
                continue
            forks = {
                pid
                for handler in handlers
                for pid in procfs.descendants([handler], children)
                if procfs.command(pid) == procfs.command(handler)
            }
            self.postpone(forks)
            for pid in members:
                if pid not in forks:
                    send(pid, signal.SIGTERM)
        self.signal_ranks(ranks, signal.SIGCONT)  # a stopped rank could not act on it

    def postpone(self, pids: Collection[int]) -> None:
        """Send SIGTERM to these processes later, if they outlive the ranks."""
        self._postponed |= {(pid, procfs.start_time(pid)) for pid in pids}

    def postpone_descendants(self) -> None:
        """Postpone the descendants in other process groups, which a rank's SIGTERM misses."""
        children = procfs.children_by_parent()
        for rank in self.running:
            self.postpone({*procfs.descendants([rank], children)} - {*_attached(rank, children)})

    def terminate_postponed(self) -> None:
        for pid, start_time in self._postponed:
            if start_time and procfs.start_time(pid) == start_time:
                send(pid, signal.SIGTERM)
        self._postponed.clear()

    def leftovers(self, with_daemons: bool) -> list[int]:
        """The processes that still run although the rank that started them has ended.

        A daemon is a process that has started a session of its own. Without /proc only whole
        process groups are known, and those are returned as negative numbers.
        """
        children = procfs.children_by_parent()
        if not children:
            return [-rank for rank in self.ended if self.own_sessions and send(-rank, 0)]
        parent = self._parent
        known = {*self.running, *parent.helpers, parent.watchdog.pid, parent.witness.pid}
        orphans = [pid for pid in children.get(os.getpid(), ()) if pid not in known]
        found = [*orphans, *procfs.descendants(orphans, children)]
        if not with_daemons:
            sessions = {*self.ended, *self.running} if self.own_sessions else {os.getsid(0)}
            found = [pid for pid in found if session_of(pid) in sessions]
        return [pid for pid in found if procfs.is_running(pid)]


def _attached(rank: int, children: dict[int, list[int]]) -> list[int]:
    """The rank, and those of its descendants that are in its process group."""
    group = group_of(rank)
    return [rank, *(pid for pid in procfs.descendants([rank], children) if group_of(pid) == group)]


def _handles_termination(pid: int) -> bool:
    return procfs.catches(pid, signal.SIGTERM) and procfs.name(pid) not in procfs.SHELLS
