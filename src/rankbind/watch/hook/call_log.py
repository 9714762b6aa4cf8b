"""Each group's recent calls, written down before they are made, so that they outlive an abort."""

from __future__ import annotations

import sys
from _thread import get_ident

from . import frames
from .probe_recorder import as_ranges
from .store import CALL, CALL_SIZE, MAX_GROUPS, NO_ROOT, RING_CALLS, ring_offset

TYPE_CHECKING = False

if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType

    from .rank import Rank

_MAX_CACHED = 4096
_VIA_FRAMES = 6


class CallLog:
    def __init__(self, me: Rank) -> None:
        from _struct import Struct

        self._me = me
        self._pack = Struct(CALL).pack
        self._groups: dict[str, list[int]] = {}  # each one's ring, and its count of calls
        self._sites: dict[tuple[object, ...], int] = {}
        self._sites_by_stack: dict[tuple[object, ...], int] = {}
        self._in_this_step: set[int] = set()
        self._worlds = 0

    def begin_world(self) -> None:
        """After `destroy_process_group` the groups' names are used again."""
        self._worlds += 1
        for ring, _ in self._groups.values():
            self._me.store.write(bytes(RING_CALLS * CALL_SIZE), ring_offset(ring))
        self._groups.clear()

    def add(
        self,
        group: str,
        members: Callable[[], list[int]],
        kind: str,
        dtype: str,
        size: int,
        root: int = NO_ROOT,
    ) -> int:
        """Returns the call's site."""
        me = self._me
        me.moves += 1
        if group not in self._groups:
            name, ring = f"{self._worlds}/{group}", len(self._groups)
            row = {"group": {"ring": ring, "name": name, "members": as_ranges(sorted(members()))}}
            if ring == MAX_GROUPS or not me.store.add_row(row):
                me.facts["unlogged"] = True
                return 0
            self._groups[group] = [ring, 0]
        entry, site = self._groups[group], self._site(kind, dtype)
        entry[1] += 1
        me.store.write(self._pack(entry[1], size, site, me.moves, root), ring_offset(*entry))
        return site

    def step_if_repeated(self, site: int, is_message: bool) -> None:
        """For a loop without a loader. A pipeline sends many messages in each real step."""
        if site in self._in_this_step:
            self._in_this_step.clear()
            self._me.timing.step(may_pause=not is_message)
        self._in_this_step.add(site)

    def _site(self, kind: str, dtype: str) -> int:
        handled = sys.exc_info()[1]
        is_handling = isinstance(handled, Exception)
        is_main = get_ident() == self._me.main
        if is_handling and is_main:
            self._me.hold(handled)
        if self._me.requested_at and is_main:
            return self._describe(kind, dtype, is_handling, self._me.requested_at)
        # Finding the user's lines takes ten times as long as telling that it is the same stack.
        key: list[object] = [kind, dtype, is_handling]
        frame: FrameType | None = sys._getframe(2)
        while frame:
            key += id(frame.f_code), frame.f_lasti
            frame = frame.f_back
        if site := self._sites_by_stack.get(tuple(key)):
            return site
        stack = frames.of_thread(get_ident())
        if not is_main and not (stack and stack[-1][2] == "_bootstrap"):
            # On an accelerator, backward runs in a thread of autograd's own.
            return self._describe(kind, dtype, is_handling, stack + frames.of_thread(self._me.main))
        if len(self._sites_by_stack) > _MAX_CACHED:
            self._sites_by_stack.clear()
        site = self._sites_by_stack[tuple(key)] = self._describe(kind, dtype, is_handling, stack)
        return site

    def _describe(self, kind: str, dtype: str, is_handling: bool, stack: list[frames.Place]) -> int:
        short = frames.shorten(stack)
        # Below `trainer.fit()` all calls have the same line, and differ only in the way there.
        inner = stack[: stack.index(short[0])] if short else []
        via = " ".join([name for file, _, name in inner if "/torch/" not in file][:_VIA_FRAMES])
        key = kind, dtype, is_handling, via, *short
        if key not in self._sites:
            site = {"number": len(self._sites) + 1, "kind": kind, "dtype": dtype}
            site.update(is_handling=is_handling, stack=frames.text(short), via=via)
            if not self._me.store.add_row({"site": site}):
                return 0
            self._sites[key] = len(self._sites) + 1
        return self._sites[key]
