"""The judge's first step: from what was observed of one rank to its `Evidence`. Pure.

It needs no other rank, so each parent runs it for its own ranks. That tells the parent when to
alert the leader, and keeps what it sends small.
"""

from __future__ import annotations

from ..evidence import FROZEN, NO_PYTHON, RUNNING, STALE, Evidence
from . import calls, pauses, script
from .observation import Observation


def evidence(seen: Evidence, found: Observation) -> Evidence:
    """`seen` has what the parent knows of the process: its rank, its state and its status."""
    beat = found.beat
    if not found.has_hook:
        return seen._replace(blind=NO_PYTHON)
    if seen.state == RUNNING and not beat.exiting and found.unheard > STALE:
        seen = seen._replace(state=FROZEN)
    pace = beat.pace
    if pace:  # the last heartbeat of a rank that is slow to exit may be many seconds old
        pace = pace._replace(since_last_step=round(pace.since_last_step + found.now - beat.at, 3))
    rank = seen._replace(
        is_incomplete=found.is_incomplete,
        stopped_workers=found.stopped_workers,
        resources=found.resources,
        device=beat.device,
        pace=pace,
        loader=beat.loader,
        torch_state=beat.torch_state,
        setup=beat.setup,
        files=beat.files,
    )
    for step in (script.read, pauses.read, calls.read):
        rank = step(rank, found)
    return rank
