"""A rank's groups, and how far it has come in each. With a device, that is the device's count."""

from __future__ import annotations

from collections.abc import Sequence

from ...base import codec
from .. import evidence
from ..evidence import ENDED, RUNNING, Evidence, Group, History, Site
from ..hook.facts import Beat, Entry
from .observation import Observation
from .pauses import lacks_recorder

_SIZED = ("all_reduce", "broadcast", "reduce")  # the recorder shows the same size on all ranks


def read(rank: Evidence, found: Observation) -> Evidence:
    beat = found.beat
    rank = rank._replace(
        blind=_blind(beat),
        is_joining=beat.setting_up,
        asked_world=beat.asked_world,
        world=beat.world,
        closed=beat.closed or beat.closing,
        progress=beat.recorded or beat.progress,
    )
    if found.groups is None:
        return rank
    if beat.too_many_calls or (beat.recorded and not beat.logs_calls):
        queue = evidence.UNKNOWN if beat.device and not (beat.queue and beat.queue.is_idle) else ""
        return rank._replace(groups=from_recorder(beat.entries, rank), queue=queue)
    is_current = found.progress <= beat.progress and rank.state in (RUNNING, ENDED)
    if rank.state == RUNNING and not is_current:  # it has gone on since its last heartbeat
        rank = rank._replace(idle=0.0, still=0.0, blocked=0.0, waited=0.0, spun=0.0, waits_at=None)
    unreached = beat.queue.unreached if beat.queue and is_current else None
    counts = dict(unreached or ())
    groups = tuple(_as_reached(group, counts.get(ring, 0)) for ring, group in found.groups.items())
    queue = evidence.UNKNOWN if unreached is None else _queue(beat, groups)
    logs_calls = beat.hooks_calls and not beat.too_many_groups
    return rank._replace(groups=groups, logs_calls=logs_calls, queue=queue if beat.device else "")


def _as_reached(group: Group, unreached: int) -> Group:
    """Without the calls that are only queued. What is left is what gloo would have shown."""
    if not unreached:
        return group
    history = codec.decode(History, group.history)
    history = history._replace(
        order=history.order[:-unreached],
        sizes=history.sizes[:-unreached],
        roots=history.roots[:-unreached],
    )
    return group._replace(
        calls=group.calls - unreached, queued=unreached, history=codec.encode(history)
    )


def _queue(beat: Beat, groups: Sequence[Group]) -> str:
    """What its device does, as far as the rank can tell by itself."""
    queued = sum(group.queued for group in groups)
    # Sends and receives make the recorder's count inexact, so that it only tells none from some.
    is_counted = not any(group.is_channel for group in groups)
    if beat.unfinished and (not queued or (is_counted and beat.unfinished > queued)):
        return evidence.IN_COLLECTIVE
    return evidence.WORK_QUEUED if queued or (beat.queue and not beat.queue.is_idle) else ""


def from_recorder(entries: Sequence[Entry], rank: Evidence) -> tuple[Group, ...]:
    """The recorder has no sites, so the rank's own stack stands for them."""
    groups = []
    for entry in entries:
        kind = "barrier" if "barrier" in entry.kind else entry.kind.strip("_").removesuffix("_base")
        site = Site(kind, rank.stack, is_handling=bool(rank.held))
        history = History((site,), (0,), (entry.size if kind in _SIZED else 0,))
        groups.append(Group(entry.group, entry.members, entry.number, codec.encode(history)))
    return tuple(groups)


def _blind(beat: Beat) -> str:
    if beat.too_many_calls and (beat.world or 0) > 1:
        return evidence.TOO_MANY_CALLS
    if beat.graphs and (beat.world or 0) > 1:
        return evidence.GRAPHS
    if beat.too_many_groups:
        return evidence.TOO_MANY_GROUPS
    if lacks_recorder(beat) and beat.pace:
        return evidence.NO_RECORDER
    return "" if {"torch", "jax", "mpi4py"} & {*beat.libraries} else evidence.NO_LIBRARY
