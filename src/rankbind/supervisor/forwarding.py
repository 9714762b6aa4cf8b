"""Passing the parent's signals on, so that each rank gets each of them once."""

from __future__ import annotations

import os

from ..base import procfs
from ..base.records import TYPE_CHECKING
from .processes import group_of, has_terminal, send, signal
from .signals import suspend_self

if TYPE_CHECKING:
    from .family import Family

# These reach a wrapper's program too. Any other would kill the rank's loader workers.
_TO_GROUPS = (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP)


def forward(family: Family, number: int, reached_ranks: bool, stands_in: bool) -> None:
    """`stands_in`: we stand where a launcher's one task would, so only that process gets it."""
    ranks = list(family.running)
    if reached_ranks:  # but not one that has left our process group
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
    """Ranks that handle SIGTSTP take it as a notice, and we go on with them."""
    stopping = [pid for pid in family.running if not procfs.catches(pid, signal.SIGTSTP)]
    for pid in set(unreached).difference(stopping):
        send(pid, signal.SIGTSTP)
    if not family.own_sessions:
        family.signal_ranks([pid for pid in unreached if pid in stopping], signal.SIGTSTP)
        if stopping or has_terminal():
            suspend_self()
    elif stopping:
        family.signal_ranks(stopping, signal.SIGSTOP)  # in a session of its own, SIGTSTP is void
        os.kill(os.getpid(), signal.SIGSTOP)
