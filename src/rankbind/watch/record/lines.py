"""The lines at which a job's ranks have spent their time, over all attempts. Pure."""

from __future__ import annotations

from ...base.records import TYPE_CHECKING, Record
from ..time_split import COMPUTES

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from ..time_split import Line

    Place = tuple[str, int, str]

_KEPT = 100


class LineShare(Record):
    file: str
    line: int
    function: str
    share: float  # of all ranks' time together
    doing: str = COMPUTES  # one of the kinds in `time_split`
    through: str = ""  # the library's function that tells more
    # The rank that spent most time there in the last attempt, and the share of that rank's time.
    rank: int | None = None
    rank_share: float = 0.0


class Tally:
    """Adds up each line's seconds over ranks and attempts."""

    def __init__(self) -> None:
        self._seconds: dict[Place, float] = {}
        self._known: dict[Place, LineShare] = {}
        self._leaders: dict[Place, tuple[float, int, Line]] = {}

    def add_shares(self, lines: Iterable[LineShare], total: float) -> None:
        """`lines` are shares of `total` seconds."""
        for line in lines:
            self._add(line[:3], line.share * total)
            self._known[line[:3]] = line

    def add_rank(
        self, rank: int, lines: Sequence[Line], counted: Sequence[Line], total: float
    ) -> None:
        """`lines` are of this attempt's `total` seconds. `counted` have been added before."""
        for line in counted:
            self._add(line.frame[:3], -line.seconds)
        for line in lines:
            place, share = line.frame[:3], line.seconds / max(total, 1e-9)
            self._add(place, line.seconds)
            if place not in self._leaders or share > self._leaders[place][0]:
                self._leaders[place] = share, rank, line

    def _add(self, place: Place, seconds: float) -> None:
        self._seconds[place] = self._seconds.get(place, 0.0) + seconds

    def shares(self, total: float) -> tuple[LineShare, ...]:
        """Of `total` seconds, greatest first."""
        seconds: Mapping[Place, float] = self._seconds
        places = sorted((p for p in seconds if seconds[p] > 1e-6), key=lambda p: -seconds[p])
        return tuple(self._line(p, min(seconds[p] / max(total, 1e-9), 1.0)) for p in places[:_KEPT])

    def _line(self, place: Place, share: float) -> LineShare:
        if place not in self._leaders:
            return self._known[place]._replace(share=share)
        rank_share, rank, line = self._leaders[place]
        return LineShare(*place, share, line.doing, line.through, rank, min(rank_share, 1.0))
