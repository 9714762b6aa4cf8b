"""Forwarding the supervisor's signals, so that each rank gets each signal once."""

from __future__ import annotations

import os

from ..base import procfs
from ..base.records import TYPE_CHECKING
from .processes import group_of, has_terminal, send, signal
from .signals import suspend_self

if TYPE_CHECKING:
    from .family import Family

# These go to a rank's whole process group, to reach the program behind a wrapper script. Other
# signals go to the rank alone, because they would kill its DataLoader workers.
_TO_GROUPS = (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP)


def forward(family: Family, number: int, reached_ranks: bool, stands_in: bool) -> None:
    """Pass a signal on to the ranks that have not got it from its sender.

    With `stands_in` a launcher started us as its task, so the signal goes to our one child only, as
    it would without us.
    """
    ranks = list(family.running)
    if reached_ranks:  # only ranks that have left our process group still need it
        ranks = [pid for pid in ranks if not family.own_sessions and group_of(pid) != os.getpgrp()]
    if number == signal.SIGCONT:
        family.signal_ranks(list(family.running), number)
    elif number == signal.SIGTSTP:
        _suspend(family, ranks)
    elif number == signal.SIGTERM and not stands_in:
        family.terminate(ranks)
    elif number in _TO_GROUPS and not stands_in:
        family.signal_ranks(ranks, number)
    else:
        if number == signal.SIGTERM and ranks:
            family.postpone(procfs.descendants(ranks, procfs.children_by_parent()))
        for pid in ranks:
            send(pid, number)


def _suspend(family: Family, unreached: list[int]) -> None:
    """Suspend the job. A rank that handles SIGTSTP keeps running, and if all do, so do we."""
    stopping = [pid for pid in family.running if not procfs.catches(pid, signal.SIGTSTP)]
    for pid in set(unreached).difference(stopping):
        send(pid, signal.SIGTSTP)
    if not family.own_sessions:
        family.signal_ranks([pid for pid in unreached if pid in stopping], signal.SIGTSTP)
        if stopping or has_terminal():
            suspend_self()
    elif stopping:
        # SIGTSTP does not stop a process that is in a session of its own.
        family.signal_ranks(stopping, signal.SIGSTOP)
        os.kill(os.getpid(), signal.SIGSTOP)
