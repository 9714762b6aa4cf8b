"""Which of the hooked processes below a parent are its ranks. Pure.

A child is usually one rank, perhaps behind a shell or a container. But it may be an agent, or a
script or a tool that starts workers of its own; and a rank may have helpers with groups of theirs.
"""

from __future__ import annotations

from ...base.hints import Collection, Iterator, Mapping
from ..evidence import Evidence
from ..hook import frames
from ..hook.facts import Beat

_PROGRESS_LAG = 1.0  # seconds by which the hook may notice progress late


def choose(
    beats: Mapping[str, Beat], running: Collection[str], children: Collection[int | None], size: int
) -> dict[int, Beat]:
    """`beats` are by name, oldest first. `children` has their ranks, or None for an agent."""
    candidates = [beat for beat in beats.values() if not _is_helper(beat, beats)]
    has_agent = None in children

    def preference(beat: Beat) -> tuple[int, bool, bool]:
        """Among equals the newest wins. An agent's old workers have been restarted."""
        has_joined = bool(beat.world)
        return max(_size(beat), size), has_joined and beat.name in running, has_joined > has_agent

    chosen = {}
    for beat in sorted(candidates, key=preference):
        number = _number(beat)
        if number is None and not beat.parent and list(children) == [0]:
            number = 0  # a lone script that sees several devices gets no RANK
        if number is not None and (has_agent or number in children or _size(beat) > size):
            chosen[number] = beat
    return chosen


def _size(beat: Beat) -> int:
    return max(beat.world or 0, beat.size or 0)


def _number(beat: Beat) -> int | None:
    """A spawned worker has its parent's RANK, or none."""
    is_spawned = beat.rank is None or (beat.world or 0) > (beat.size or 0)
    return beat.group_rank if is_spawned else beat.rank


def _ancestors(beat: Beat, beats: Mapping[str, Beat]) -> Iterator[Beat]:
    for _ in beats:
        if beat.parent == beat.name or beat.parent not in beats:
            return
        beat = beats[beat.parent]
        yield beat


def _is_helper(beat: Beat, beats: Mapping[str, Beat]) -> bool:
    """Below a process that trains, only another member of the same world is a rank."""
    for ancestor in _ancestors(beat, beats):
        if ancestor.world:
            return _size(beat) != ancestor.world or _number(beat) == ancestor.group_rank
        # A trainer without a group may have started a server, and has gone on to train since.
        if ancestor.progress and ancestor.at - ancestor.idle > beat.born + _PROGRESS_LAG:
            return True
    return False


def beside_its_starter(rank: Evidence, beat: Beat, running: Mapping[str, Beat]) -> Evidence:
    """A script may start workers and then do the job's real work itself, which is no stall."""
    for ancestor in _ancestors(beat, running):
        if any(frames.distance(f.file) == frames.OWN for f in ancestor.stack):
            most = ancestor.resting
            rank = rank._replace(idle=min(rank.idle, most), still=min(rank.still, most))
    return rank
