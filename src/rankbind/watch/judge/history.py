"""The calls that ranks have made in their groups."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import repeat

from ...base import codec
from ...base.hints import Record
from ..evidence import Evidence, Group, History, Site

GroupKey = tuple[str, tuple[tuple[int, int, int], ...]]

_RECENT_CALLS = 64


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


def last_call(group: Group) -> Call | None:
    return call_at(group, group.calls)


class GroupViews:
    """One group, with the view of each member that has made a call in it."""

    def __init__(self, name: str, members: list[Evidence], seen: dict[int, Group]) -> None:
        self.name, self.members, self.seen = name, members, seen
        self.is_channel = next(iter(seen.values())).is_channel

    def calls_of(self, rank: Evidence) -> int:
        return self.seen[rank.rank].calls if rank.rank in self.seen else 0

    @cached_property
    def has_mismatch(self) -> bool:
        """Whether two members' recent calls with the same number differ."""
        views = set(self.seen.values())
        last = min(view.calls for view in views)
        for number in range(last, last - _RECENT_CALLS, -1):
            calls = filter(None, (call_at(view, number) for view in views))
            if len({(c.site.kind, c.size, c.root) for c in calls if c.site.kind}) > 1:
                return True
        return False


def groups_of(ranks: Sequence[Evidence], size: int) -> dict[GroupKey, GroupViews]:
    """`size` is the job's. Members that are not among `ranks` are left out."""
    by_number = {rank.rank: rank for rank in ranks}
    seen: dict[GroupKey, dict[int, Group]] = {}
    for rank in ranks:
        for group in rank.groups:
            seen.setdefault((group.name, group.members), {})[rank.rank] = group
    found = {}
    for (name, spans), views in seen.items():
        ranges = (
            range(max(start, 0), min(stop, size), max(step, 1)) for start, stop, step in spans
        )
        members = [by_number[n] for numbers in ranges for n in numbers if n in by_number]
        found[name, spans] = GroupViews(name, members, views)
    return found
