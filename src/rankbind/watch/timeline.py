"""How the ranks spent their time over a job's life, in a bounded grid. Pure."""

from __future__ import annotations

from itertools import zip_longest

from ..base.records import TYPE_CHECKING, Record

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

MAX_BANDS, MAX_PERIODS = 32, 120


class Period(Record):
    began: float  # seconds since 1970
    ended: float
    # For each band of ranks, their mean seconds of loader, other ranks, gc and own work.
    bands: tuple[tuple[float, ...], ...]


def band_size(ranks: int) -> int:
    return max(-(-ranks // MAX_BANDS), 1)


def extended(
    periods: Sequence[Period], spent: Mapping[int, Sequence[float]], ranks: int, now: float
) -> tuple[Period, ...]:
    """`spent` has each rank's seconds since the last period."""
    size = band_size(ranks)
    members: list[list[Sequence[float]]] = [[] for _ in range(0, ranks, size)]
    for rank, seconds in spent.items():
        members[rank // size].append(seconds)
    bands = tuple(
        tuple(round(max(sum(part) / len(band), 0.0), 3) for part in zip(*band, strict=True))
        for band in members
    )
    began = max(now - max(map(sum, bands)), periods[-1].ended if periods else 0.0)
    return bounded([*periods, Period(round(began, 2), round(max(now, began), 2), bands)])


def bounded(periods: Sequence[Period]) -> tuple[Period, ...]:
    """The closest neighbours merge, so periods stay about equal and long gaps stay gaps."""
    kept = list(periods)
    while len(kept) > MAX_PERIODS:
        at = min(range(len(kept) - 1), key=lambda n: kept[n + 1].ended - kept[n].began)
        first, second = kept[at : at + 2]
        bands = tuple(
            tuple(round(a + b, 3) for a, b in zip_longest(*pair, fillvalue=0.0))
            for pair in zip_longest(first.bands, second.bands, fillvalue=())
        )
        kept[at : at + 2] = [Period(first.began, second.ended, bands)]
    return tuple(kept)
