"""Who really waits, where the host only queues work for a device.

A rank waits if its device has reached a collective that another rank's has not, wherever its host
is. A rank whose device has its own work to do is busy, however long its host has waited. After
this correction, the same rules serve NCCL and gloo.
"""

from __future__ import annotations

import signal
from collections.abc import Iterator, Sequence

from ..evidence import ENDED, IN_COLLECTIVE, OWN_WORK, STOPPED, UNKNOWN, WORK_QUEUED, Evidence
from .history import GroupViews, groups_of, last_call

_CLEARLY_STILL = 1.5  # seconds
# NCCL may finish these on one side, by keeping a small message in its buffers.
_ONE_SIDED = ("send", "broadcast", "reduce", "gather", "scatter")
_BUFFERED_ELEMENTS = 1 << 20


def by_the_devices(ranks: Sequence[Evidence], size: int) -> list[Evidence]:
    if not any(rank.device for rank in ranks):
        return list(ranks)
    peers = _Peers(ranks, size)
    return [_corrected(rank, peers) if rank.device else rank for rank in ranks]


def _corrected(rank: Evidence, peers: _Peers) -> Evidence:
    has_waited = max(rank.waited, rank.last_wait) >= _CLEARLY_STILL
    if rank.status == -signal.SIGSEGV and not rank.exact and has_waited and peers.awaited_by(rank):
        # At the watchdog's abort, faulthandler reads the stack of a thread that is running on. That
        # can crash, which leaves no stack.
        rank = rank._replace(status=-signal.SIGABRT)
    was_aborted = rank.status == -signal.SIGABRT or bool(rank.error and rank.error.from_peer)
    if was_aborted and rank.last_wait > rank.waited and peers.awaited_by(rank):
        # The watchdog has released the collective, and the script has run on for a moment.
        return rank._replace(waited=rank.last_wait)
    if rank.is_joining or rank.state == STOPPED or rank.in_debugger:
        return rank
    # A host may have run ahead to destroy_process_group, or to its script's end, and wait there.
    if rank.queue == IN_COLLECTIVE or (rank.queue == WORK_QUEUED and peers.holds_up(rank)):
        return rank._replace(waited=rank.blocked)
    if rank.queue == WORK_QUEUED:
        # A host that keeps launching kernels is itself the reason for a delay, and not its device.
        is_behind_host = rank.blocked >= _CLEARLY_STILL or any(g.queued for g in rank.groups)
        busy = rank._replace(waited=0.0, still=0.0, waits_at=None, queue="")
        return busy._replace(spun=0.0, queue=OWN_WORK) if is_behind_host else busy
    if rank.queue == UNKNOWN and rank.is_alive:
        if peers.has_mismatch(rank):
            return rank._replace(waited=rank.blocked)
        late = peers.awaited_by(rank) if rank.logs_calls else peers.not_waiting * bool(rank.waited)
        # Its device may still have work of its own, but is sure to wait if a late rank rests.
        may_work = not any(map(_rests, late))
        if not late:
            return rank._replace(waited=0.0, still=rank.still if rank.finished else 0.0)
        return rank._replace(waited=rank.blocked, still=0.0, may_work=may_work)
    return rank


def _rests(rank: Evidence) -> bool:
    is_still = rank.still >= _CLEARLY_STILL and not rank.queue
    return is_still or rank.state in (ENDED, STOPPED) or rank.finished or rank.closed


def _furthest_behind(group: GroupViews) -> list[Evidence]:
    return sorted(group.members, key=lambda rank: (group.calls_of(rank), not _rests(rank)))[:8]


class _Peers:
    """Each rank is compared with only a few others, so that large jobs are judged quickly."""

    def __init__(self, ranks: Sequence[Evidence], size: int) -> None:
        self._groups = groups_of(ranks, size)
        self._last = {views: _furthest_behind(views) for views in self._groups.values()}
        self.not_waiting = [rank for rank in ranks if not rank.waited and not rank.queue][:8]

    def _behind(self, rank: Evidence) -> Iterator[list[Evidence]]:
        """For each of its groups, the peers that have made fewer calls."""
        for group in rank.groups:
            views = self._groups[group.name, group.members]
            yield [peer for peer in self._last[views] if views.calls_of(peer) < group.calls]

    def awaited_by(self, rank: Evidence) -> list[Evidence]:
        """The peers that lack one of its calls, and are not in a collective themselves."""
        return [peer for late in self._behind(rank) for peer in late if peer.queue != IN_COLLECTIVE]

    def holds_up(self, rank: Evidence) -> bool:
        """Whether a collective that its device has reached cannot finish."""
        for group, late in zip(rank.groups, self._behind(rank), strict=True):
            last = last_call(group)
            if late and last and last.site.kind in _ONE_SIDED and last.size <= _BUFFERED_ELEMENTS:
                late = [peer for peer in late if _rests(peer) or any(self._behind(peer))]
            if late:
                return True
        return self.has_mismatch(rank)

    def has_mismatch(self, rank: Evidence) -> bool:
        groups = (self._groups[group.name, group.members] for group in rank.groups)
        return any(not group.is_channel and group.has_mismatch for group in groups)
