"""What the record keeps of the ranks' evidence: their steps, their lines and their setup. Pure."""

from __future__ import annotations

from ...base.hints import Iterable, Record, Sequence
from ..evidence import Evidence
from ..hook.facts import WEIGHTS
from ..time_split import COMPUTES, Line, Split, Start

Place = tuple[str, int, str]  # file, line and function
_KEPT_LINES = 100
_MAX_VARIANTS = 4


class Training(Record):
    """The steps of one attempt."""

    first_step: float  # when it ended, in seconds since 1970
    last_step: float
    steps: int | None = None  # None in a record of 0.3.0
    step_seconds: float | None = None  # the median
    start: Start = Start()  # the mean over the ranks
    resumed_from: float | None = None  # when the checkpoint that it has read was written


class Totals(Record):
    """Sums over attempts. The first four are seconds, and add up to the time that they ran."""

    starting: float = 0.0  # to the end of the first step
    stepping: float = 0.0
    stalled: float = 0.0  # from a failed attempt's last step to its end
    ending: float = 0.0  # the same for any other attempt
    node_seconds: float = 0.0
    gpu_seconds: float = 0.0
    steps: int = 0

    @property
    def seconds(self) -> float:
        return self.starting + self.stepping + self.stalled + self.ending


def added(totals: Iterable[Totals]) -> Totals:
    return Totals(*map(sum, zip(Totals(), *totals, strict=True)))


def _median(values: Iterable[float]) -> float:
    ordered = sorted(values)
    return ordered[len(ordered) // 2]


def _resumed_from(ranks: Sequence[Evidence]) -> float | None:
    """When the newest checkpoint that any rank has read was written."""
    known = [rank.files for rank in ranks if rank.files and rank.files.read]
    read = [file for files in known for file in files.read or ()]
    weights = [file for file in read if file.path.endswith(WEIGHTS)]
    # A checkpoint may have any name, but without a loaded state a file may be a log or a cache.
    checkpoints = weights or (read if any(files.loaded for files in known) else [])
    return max((file.modified for file in checkpoints), default=None)


def updated_training(
    known: Training | None, ranks: Sequence[Evidence], splits: Sequence[Split], now: float
) -> Training:
    """With the ranks' newest figures. `now` is in seconds since 1970."""
    # A rank with far fewer steps has left the loop, or has another role.
    most = max(split.steps for split in splits)
    splits = [split for split in splits if split.steps >= 0.9 * most - 2]
    # A host may run ahead of its GPU, so of two ranks the one with the later first step counts.
    seconds = -_median(-split.seconds for split in splits)
    # Evidence is some time old when it arrives, which can only make the first step seem later.
    first = _median(now - split.since_last_step - split.seconds for split in splits)
    if known:
        first = min(first, known.first_step)
        seconds = max(seconds, known.last_step - known.first_step)
    parts = zip(*(split.start for split in splits), strict=True)
    *times, batches = (sum(part) / len(splits) for part in parts)
    typical = _median(split.step_seconds for split in splits)
    return (known or Training(first, first))._replace(
        first_step=round(first, 3),
        last_step=round(first + seconds, 3),
        steps=max((known and known.steps) or 0, most),
        resumed_from=(known and known.resumed_from) or _resumed_from(ranks),
        step_seconds=round(typical, 6) or None,
        start=Start._make([*(round(part, 2) for part in times), round(batches)]),
    )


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
        seconds, total = self._seconds, max(total, 1e-9)
        places = sorted((p for p in seconds if seconds[p] > 1e-6), key=lambda p: -seconds[p])
        return tuple(self._line(p, min(seconds[p] / total, 1.0)) for p in places[:_KEPT_LINES])

    def _line(self, place: Place, share: float) -> LineShare:
        if place not in self._leaders:
            return self._known[place]._replace(share=share)
        rank_share, rank, line = self._leaders[place]
        return LineShare(*place, share, line.doing, line.through, rank, min(rank_share, 1.0))


class JobSetup(Record):
    """Where ranks differ in a version or a GPU's model, the variants are listed with commas."""

    python: str = ""
    torch: str = ""
    cuda: str = ""
    nccl: str = ""
    driver: str = ""
    gpu: str = ""
    arguments: tuple[str, ...] = ()  # of rank 0, from the script's name on
    settings: tuple[str, ...] = ()  # of rank 0, as NAME=value
    gpus_held: int = 0  # on all nodes together
    gpus_used: int | None = None  # the same; None if that could not be seen in every rank
    most_gpus_used: int | None = None  # on any one node
    workers: int = 0  # the most loader workers that a rank had


def _variants(values: Iterable[str]) -> str:
    return ", ".join(sorted(set(values) - {""})[:_MAX_VARIANTS])


def updated_setup(known: JobSetup | None, ranks: Sequence[Evidence]) -> JobSetup | None:
    """What the ranks no longer report stays as it was."""
    setups = [rank.setup for rank in ranks if rank.setup]
    if not setups:
        return known
    known = known or JobSetup()
    first = next((setup for setup in setups if setup.arguments), known)
    names = ("python", "torch", "cuda", "nccl", "driver", "gpu")
    versions = {n: _variants(getattr(s, n) for s in setups) or getattr(known, n) for n in names}
    known = known._replace(
        **versions,  # type: ignore[arg-type]
        arguments=first.arguments,
        settings=first.settings,
        workers=max(known.workers, *(rank.resources.workers for rank in ranks)),
    )
    return _with_gpus(known, ranks)


def _with_gpus(known: JobSetup, ranks: Sequence[Evidence]) -> JobSetup:
    held: dict[str, int] = {}
    used: dict[str, set[str]] = {}
    for rank in ranks:
        if setup := rank.setup:
            used.setdefault(rank.host, set()).update(setup.gpus_used or ())
            held[rank.host] = max(held.get(rank.host, 0), setup.gpus_held, len(used[rank.host]))
    known = known._replace(gpus_held=max(known.gpus_held, sum(held.values())))
    if not all(rank.setup and rank.setup.gpus_used is not None for rank in ranks):
        return known
    counts = [len(gpus) for gpus in used.values()]
    return known._replace(
        gpus_used=max(known.gpus_used or 0, sum(counts)),
        most_gpus_used=max(known.most_gpus_used or 0, *counts),
    )
