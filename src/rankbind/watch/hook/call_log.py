"""Each group's recent calls, written down before they are made, so that they outlive an abort."""

from __future__ import annotations

import sys
from _thread import get_ident

from . import frames
from .frames import Place
from .hints import Any, Callable
from .probe_recorder import as_ranges
from .rank import Rank
from .store import CALL, CALL_SIZE, DUMP_AT, MAX_GROUPS, RING_CALLS, RINGS_AT, ring_offset
from .timers import NO_BACKWARD

_MAX_CACHED = 4096
_VIA_FRAMES = 6


def _fingerprint(frame: Any) -> tuple[object, ...]:
    """Recognising a known stack takes a tenth of the time that finding the user's lines does."""
    found: list[object] = []
    while frame:
        found += id(frame.f_code), frame.f_lasti
        frame = frame.f_back
    return tuple(found)


class CallLog:
    def __init__(self, me: Rank) -> None:
        from _struct import Struct

        self._me = me
        self._pack_into = Struct(CALL).pack_into
        self._memory: Any = None  # the rings in the rank's file
        self._rings: dict[str, int] = {}  # by the group's name
        self._counts: list[int] = []  # of each ring's calls
        self._sites: dict[tuple[object, ...], int] = {}
        self._sites_by_stack: dict[tuple[object, ...], int] = {}
        self._backward: tuple[int, list[Place], int] = (NO_BACKWARD, [], 0)
        self._worlds = 0

    def begin_world(self) -> None:
        """After `destroy_process_group` the groups' names are used again."""
        self._worlds += 1
        for ring in self._rings.values():
            self._clear(ring)
        self._rings, self._counts = {}, []

    def _clear(self, ring: int) -> None:
        """It also allocates the ring: on a full disk, writing to mapped memory raises SIGBUS."""
        self._me.store.write(bytes(RING_CALLS * CALL_SIZE), ring_offset(ring))

    def ring_of(self, group: str, members: Callable[[], list[int]]) -> int | None:
        """None once there are too many groups."""
        if group not in self._rings:
            name, ring = f"{self._worlds}/{group}", len(self._rings)
            row = {"group": {"ring": ring, "name": name, "members": as_ranges(sorted(members()))}}
            if ring == MAX_GROUPS or not self._me.store.add_row(row):
                self._me.facts.too_many_groups = True
                return None
            self._clear(ring)
            self._memory = self._memory or self._me.store.map(RINGS_AT, DUMP_AT)
            self._counts.append(0)
            self._rings[group] = ring
        return self._rings[group]

    def add(self, ring: int, site: int, size: int, root: int) -> None:
        me = self._me
        me.progress += 1
        number = self._counts[ring] = self._counts[ring] + 1
        offset = ring_offset(ring, number) - RINGS_AT
        self._pack_into(self._memory, offset, number, size, site, me.progress, root)

    def site(self, kind: str, dtype: object, backward: int = NO_BACKWARD) -> int:
        """The number of the place from which the call comes. `backward` is autograd's task."""
        me, handled = self._me, sys.exc_info()[1]
        is_handling, is_main = isinstance(handled, Exception), get_ident() == me.main
        if is_handling and is_main:
            me.hold(handled)
        if me.requested_at and is_main:
            return self._describe(kind, dtype, is_handling, me.requested_at)
        # On an accelerator, backward runs in a thread of autograd's own while its caller waits.
        caller, hashed = ([], 0) if is_main or backward == NO_BACKWARD else self._caller(backward)
        key = kind, dtype, is_handling, hashed, _fingerprint(sys._getframe(1))
        if site := self._sites_by_stack.get(key):
            return site
        if len(self._sites_by_stack) > _MAX_CACHED:
            self._sites_by_stack.clear()
        stack = [*frames.of_thread(get_ident()), *caller]
        site = self._sites_by_stack[key] = self._describe(kind, dtype, is_handling, stack)
        return site

    def _caller(self, backward: int) -> tuple[list[Place], int]:
        """The main thread's stack and its hash, which are read once in each backward pass."""
        if backward != self._backward[0]:
            stack = frames.of_thread(self._me.main)
            self._backward = backward, stack, hash(tuple(stack))
        return self._backward[1:]

    def _describe(self, kind: str, dtype: object, is_handling: bool, stack: list[Place]) -> int:
        short = frames.shorten(stack)
        # Below `trainer.fit()` all calls have the same line, and differ only in the way there.
        inner = stack[: stack.index(short[0])] if short else []
        via = " ".join([name for file, _, name in inner if "/torch/" not in file][:_VIA_FRAMES])
        key = kind, dtype, is_handling, via, *short
        if key not in self._sites:
            number = len(self._sites) + 1
            site = {"number": number, "kind": kind, "dtype": str(dtype).replace("torch.", "")}
            site.update(is_handling=is_handling, stack=frames.as_frames(short), via=via)
            if not self._me.store.add_row({"site": site}):
                return 0
            self._sites[key], self._me.timing.sites[number] = number, (kind, short)
        return self._sites[key]
