"""The course of a memory's size over a whole run, in a few numbers."""

from __future__ import annotations

from .hints import Record

_MOST_SIZES = 36


class Growth(Record):
    seconds: float = 0.0  # from the first size to the last
    sizes: tuple[int, ...] = ()  # bytes, at even intervals
    limit: int = 0  # the size at which the memory would be full; 0 if unknown


class Series:
    """Keeps the lowest size of each interval, so that a passing peak is not taken for growth.

    When there are too many intervals, neighbours are merged and the interval doubles.
    """

    def __init__(self) -> None:
        self._sizes: list[int] = []
        self._began = 0.0
        self._interval = 1.0

    def add(self, now: float, size: int) -> None:
        if not self._sizes:
            self._began = now
        while (index := int((now - self._began) / self._interval)) >= _MOST_SIZES:
            self._sizes = [min(self._sizes[n : n + 2]) for n in range(0, len(self._sizes), 2)]
            self._interval *= 2
        sizes = self._sizes
        last, missing = sizes[-1] if sizes else size, index + 1 - len(sizes)
        sizes += [last + (size - last) * n // missing for n in range(1, missing + 1)]
        sizes[-1] = min(sizes[-1], size)

    def growth(self, limit: int) -> Growth:
        return Growth(max(len(self._sizes) - 1, 0) * self._interval, tuple(self._sizes), limit)
