"""Where the ranks' calls part, and which side is the odd one.

A group's call number N must be the same on all of its members. Healthy ranks may make it from
different lines, so a difference of sites counts only where it leads into one of kinds or sizes.
"""

from __future__ import annotations

import os
from functools import lru_cache

from ...base.hints import Callable, Record, Sequence
from ..evidence import UNDER_RANK, Evidence, Group, Site
from .history import Call, GroupViews, call_at, calls_in

_HEALED_AFTER = 8  # after this many matching calls, an earlier mismatch explains nothing

SiteKey = tuple[object, ...]


class Side(Record):
    ranks: list[Evidence]
    call: Call
    following: Call | None = None  # the call after it


class Pairing(Record):
    """The calls that a group's members have made under one number."""

    number: int
    sides: list[Side]  # by site, kind and size

    @property
    def site_keys(self) -> frozenset[SiteKey]:
        return frozenset(site_key(side.call.site) for side in self.sides)

    @property
    def is_mismatch(self) -> bool:
        return len({shape(side.call) for side in self.sides if side.call.site.kind}) > 1


class Parting(Record):
    number: int
    sides: list[Side]
    before: list[Call]  # the earlier calls that all ranks made alike


@lru_cache(maxsize=4096)
def site_key(site: Site) -> SiteKey:
    """A key for a site that is the same on all hosts, although their folders may differ."""
    lines = ((os.path.basename(frame.file), frame.line) for frame in site.stack)
    return site.kind, site.via, *lines


def shape(call: Call) -> object:
    """What all members must agree on."""
    return call.site.kind, call.site.dtype, call.size, call.root


def merge(sides: Sequence[Side], key: Callable[[Call], object]) -> list[Side]:
    merged: dict[object, Side] = {}
    for side in sides:
        merged.setdefault(key(side.call), side._replace(ranks=[])).ranks.extend(side.ranks)
    return list(merged.values())


def pairings(group: GroupViews) -> list[Pairing]:
    """Ranks with the same history are compared as one."""
    alike: dict[Group, list[Evidence]] = {}
    for rank in group.members:
        if rank.rank in group.seen:
            alike.setdefault(group.seen[rank.rank], []).append(rank)
    known = (range(g.calls - len(calls_in(g.history)) + 1, g.calls + 1) for g in alike)
    found = []
    for number in sorted({number for numbers in known for number in numbers}):
        sides = [
            Side(ranks, call, call_at(view, number + 1))
            for view, ranks in alike.items()
            if (call := call_at(view, number))
        ]
        if sum(len(side.ranks) for side in sides) > 1:
            found.append(Pairing(number, merge(sides, lambda c: (site_key(c.site), shape(c)))))
    return found


def in_step(pairs: Sequence[Pairing]) -> list[Call]:
    return [pair.sides[0].call for pair in pairs if len(pair.sides) == 1]


def is_among(call: Call, calls: Sequence[Call]) -> bool:
    """Whether one of the calls comes from the same site."""
    return any(site_key(call.site) == site_key(other.site) for other in calls)


def find(pairs: Sequence[Pairing], is_unexplained: bool) -> Parting | None:
    """`is_unexplained`: a rank lacks a call of another, and no rank is simply stuck."""
    end = _first_mismatch(pairs)
    if end is None and not is_unexplained:
        return None
    last = len(pairs) if end is None else end
    routine = {site_key(call.site) for call in in_step(pairs)}
    start = last
    # Go back to where the ranks first made one call from two sites that are both routine.
    for index in reversed(range(last)):
        if start - index <= _HEALED_AFTER and len(pairs[index].site_keys & routine) > 1:
            start = index
    while start and _is_slip(pairs[start - 1], routine):
        start -= 1
    # In a loop with a single collective, an extra call shifts all later ones, which still match.
    extra = (n for n in range(start) if _has_extra_call(pairs[n], routine))
    start = next(extra, start)
    if start == len(pairs):
        return None
    pair = pairs[start]
    sides = merge(pair.sides, shape if pair.is_mismatch else lambda call: site_key(call.site))
    return Parting(pair.number, sides, in_step(pairs[:start]))


def _first_mismatch(pairs: Sequence[Pairing]) -> int | None:
    """The index of the first mismatch since the ranks last made several calls alike."""
    first, alike = None, 0
    for index in reversed(range(len(pairs))):
        if pairs[index].is_mismatch:
            first, alike = index, 0
        elif len(pairs[index].sides) == 1 and (alike := alike + 1) >= _HEALED_AFTER:
            break
    return first


def _is_slip(pair: Pairing, routine: set[SiteKey]) -> bool:
    """Whether its sites differ, but not as the arms of `if rank == 0` do in a healthy script."""
    if len(pair.site_keys) == 1:
        return False
    late = (
        site_key(side.following.site) in pair.site_keys - {site_key(side.call.site)}
        for side in pair.sides
        if side.following
    )
    return not routine.isdisjoint(pair.site_keys) or sum(late) == 1


def _has_extra_call(pair: Pairing, routine: set[SiteKey]) -> bool:
    sites = [side.call.site for side in pair.sides]
    is_guarded = any(s.condition == UNDER_RANK and site_key(s) not in routine for s in sites)
    return is_guarded and not routine.isdisjoint(pair.site_keys)


def usual_side(sides: Sequence[Side], before: Sequence[Call]) -> Side | None:
    """The majority or, in a tie, the side that keeps to the pattern. None if nothing tells."""
    sites = [site_key(call.site) for call in before]
    whole = [(site_key(call.site), shape(call)) for call in before]
    tests: list[Callable[[Side], int]] = [
        lambda side: len(side.ranks),
        lambda side: _precedent(site_key(side.call.site), sites),
        lambda side: site_key(side.call.site) in sites,
        lambda side: _precedent((site_key(side.call.site), shape(side.call)), whole),
        lambda side: side.call.site.condition != UNDER_RANK,
    ]
    for test in tests:
        best = max(map(test, sides))
        sides = [side for side in sides if test(side) == best]
    return sides[0] if len(sides) == 1 else None


def _precedent(call: object, before: Sequence[object]) -> int:
    """The longest run of the latest calls that was followed by `call` at an earlier time."""
    longest = 0
    for index in (index for index, earlier in enumerate(before) if earlier == call):
        length = 0
        while length < index and before[index - 1 - length] == before[-1 - length]:
            length += 1
        longest = max(longest, length)
    return longest
