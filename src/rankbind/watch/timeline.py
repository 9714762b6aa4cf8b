"""How the ranks spent their time over a job's life, in a grid of bounded size. Pure.

A *period* is the time between two looks at the job, and a *band* is a run of neighbouring ranks.
"""

from __future__ import annotations

from itertools import zip_longest

from ..base.hints import Iterable, Mapping, Record, Sequence

MAX_BANDS, MAX_PERIODS = 32, 120
LATE_SHARE = 0.1  # a rank is late if the others wait for it for this share of a period
_MAX_LATE = 8


class Period(Record):
    began: float  # seconds since 1970
    ended: float
    # For each band, its ranks' mean seconds of loader, other ranks, gc and own work.
    bands: tuple[tuple[float, ...], ...]
    idle: tuple[float, ...] = ()  # for each band, the seconds for which its devices idled
    steps: int = 0  # 0 in a record of 0.3.0
    # The ranks that others waited for longest, with those seconds. A band's mean would hide them.
    late: tuple[tuple[int, float], ...] = ()

    @property
    def seconds(self) -> float:
        """Of steps. Two merged periods may have had a restart between them, which is left out."""
        sums = sorted(sum(band) for band in self.bands if band)
        return sums[(len(sums) - 1) // 2] if sums else 0.0


def band_size(ranks: int) -> int:
    return max(-(-ranks // MAX_BANDS), 1)


def period(
    spent: Mapping[int, Sequence[float]],
    idle: Mapping[int, float],
    ranks: int,
    steps: int,
    span: tuple[float, float],
) -> Period:
    """`spent` has each rank's four parts in this period, and `idle` its device's idle seconds."""
    size = band_size(ranks)
    members: list[list[int]] = [[] for _ in range(0, ranks, size)]
    for rank in spent:
        members[rank // size].append(rank)
    bands = tuple(
        tuple(map(_mean, zip(*(spent[rank] for rank in band), strict=True))) for band in members
    )
    idled = (_mean([idle[rank] for rank in band if rank in idle]) for band in members)
    began, ended = round(span[0], 2), round(max(span), 2)
    return Period(began, ended, bands, tuple(idled) if idle else (), steps, _latest(leads(spent)))


def _mean(values: Sequence[float]) -> float:
    return round(max(sum(values) / len(values), 0.0), 3) if values else 0.0


def leads(spent: Mapping[int, Sequence[float]]) -> list[tuple[int, float]]:
    """The ranks or bands that waited much less than most did, with the difference in seconds."""
    # Shares, since ranks report at different moments and so cover slightly different times.
    waits = {key: parts[1] / sum(parts) for key, parts in spent.items() if sum(parts) > 0}
    usual = sorted(waits.values())[len(waits) // 2] if waits else 0.0
    gaps = ((key, usual - share) for key, share in waits.items())
    return [(key, gap * sum(spent[key])) for key, gap in gaps if gap >= LATE_SHARE]


def _latest(late: Iterable[tuple[int, float]]) -> tuple[tuple[int, float], ...]:
    seconds: dict[int, float] = {}
    for rank, lead in late:
        seconds[rank] = round(seconds.get(rank, 0.0) + lead, 3)
    return tuple(sorted(seconds.items(), key=lambda item: -item[1])[:_MAX_LATE])


def _sums(first: Sequence[float], second: Sequence[float]) -> tuple[float, ...]:
    return tuple(round(a + b, 3) for a, b in zip_longest(first, second, fillvalue=0.0))


def bounded(periods: Sequence[Period]) -> tuple[Period, ...]:
    """The closest neighbours merge, so periods stay about equal and long gaps stay gaps."""
    kept = list(periods)
    while len(kept) > MAX_PERIODS:
        at = min(range(len(kept) - 1), key=lambda n: kept[n + 1].ended - kept[n].began)
        first, second = kept[at : at + 2]
        merged = Period(
            first.began,
            second.ended,
            tuple(_sums(*pair) for pair in zip_longest(first.bands, second.bands, fillvalue=())),
            _sums(first.idle, second.idle),
            first.steps + second.steps,
            _latest((*first.late, *second.late)),
        )
        kept[at : at + 2] = [merged]
    return tuple(kept)
