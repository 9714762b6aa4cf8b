"""Counts the places at which a process makes batches, from samples of its stack."""

from __future__ import annotations

import sys

from . import frames
from .facts_loader import Line
from .frames import Frame, Place, as_frame
from .hints import Sequence

_FETCHER = "/utils/data/_utils/fetch.py"
_REMEMBERED_SAMPLES = 200
_KEPT_LINES = 3


def _is_collating(stack: Sequence[Place]) -> bool:
    """A fetcher calls its collate_fn on its last line."""
    fetchers = sys.modules["torch.utils.data._utils.fetch"]
    place = next((p for p in reversed(stack) if p[0].endswith(_FETCHER) and p[2] == "fetch"), None)
    for kind in (fetchers._MapDatasetFetcher, fetchers._IterableDatasetFetcher) if place else ():
        code = getattr(kind.fetch, "__wrapped__", kind.fetch).__code__
        last = max(line or 0 for _, line in sys.modules["dis"].findlinestarts(code))
        if place and place[1] == last:
            return True
    return False


def _telling_function(stack: Sequence[Place]) -> Frame | None:
    """The public function through which the library's innermost file was entered."""
    public = [p for p in stack if "-packages/" in p[0] and p[2][:1].isalpha()]
    in_file = [p for p in public if p[0] == public[0][0] and "wrap" not in p[2]]
    return as_frame((in_file[-1][0], 0, in_file[-1][2])) if in_file else None


class Lines:
    def __init__(self) -> None:
        self._counts: dict[tuple[Frame | None, Frame | None, bool], float] = {}
        self.samples = 0

    def count(self, stack: Sequence[Place]) -> None:
        """`stack` ends where torch's loader begins, so it leaves out the training loop."""
        own = next((p for p in stack if frames.distance(p[0]) == frames.OWN), None)
        own = own or next((p for p in stack if frames.distance(p[0]) == frames.INSTALLED), None)
        library = None if own else _telling_function(stack)
        key = as_frame(own) if own else None, library, _is_collating(stack)
        self._counts[key] = self._counts.get(key, 0.0) + 1
        self.samples += 1
        if sum(self._counts.values()) > _REMEMBERED_SAMPLES:
            self._counts = {key: n / 2 for key, n in self._counts.items() if n >= 1}

    def commonest(self) -> tuple[Line, ...]:
        counts = sorted(self._counts.items(), key=lambda item: -item[1])
        return tuple(Line(*key, n) for key, n in counts[:_KEPT_LINES])
