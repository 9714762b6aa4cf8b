"""The calls that ranks have made in their groups."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import repeat

from ...base import codec
from ...base.hints import Record
from ..evidence import Evidence, Group, History, Site

GroupKey = tuple[str, tuple[tuple[int, int, int], ...]]


class Call(Record):
    site: Site
    size: int = 0
    root: int = -1  # the source of a broadcast, or the target of a gather


@lru_cache(maxsize=4096)
def calls_in(history: str) -> tuple[Call, ...]:
    """Oldest first."""
    if not history:
        return ()
    read = codec.decode(History, history)
    sites = (read.sites[index] for index in read.order)
    return tuple(map(Call, sites, read.sizes, read.roots or repeat(-1)))


def call_at(group: Group, number: int) -> Call | None:
    """The group's calls count from 1. Only the last ones are known."""
    calls = calls_in(group.history)
    index = number - (group.calls - len(calls)) - 1
    return calls[index] if 0 <= index < len(calls) else None


def groups_of(ranks: Iterable[Evidence]) -> dict[GroupKey, dict[int, Group]]:
    """Each group, as seen by each of its members that has made a call in it."""
    found: dict[GroupKey, dict[int, Group]] = {}
    for rank in ranks:
        for group in rank.groups:
            found.setdefault((group.name, group.members), {})[rank.rank] = group
    return found


def numbers_in(key: GroupKey, size: int) -> Iterator[int]:
    """The ranks in a group, in a job of that size."""
    for start, stop, step in key[1]:
        yield from range(max(start, 0), min(stop, size), max(step, 1))
