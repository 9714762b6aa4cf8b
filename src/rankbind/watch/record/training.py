"""Each attempt's steps, and what the time that it held its nodes went into. Pure."""

from __future__ import annotations

from ...base.records import TYPE_CHECKING, Record
from ..hook.facts_files import WEIGHTS
from ..time_split import Start

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from ..evidence import Evidence
    from ..time_split import Split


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


def median(values: Iterable[float]) -> float:
    ordered = sorted(values)
    return ordered[len(ordered) // 2]


def stepped(split: Split) -> float:
    return split.loader + split.other_ranks + split.gc + split.own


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
    seconds = -median(-stepped(split) for split in splits)
    # Evidence is some time old when it arrives, which can only make the first step seem later.
    first = median(now - split.since_last_step - stepped(split) for split in splits)
    if known:
        first = min(first, known.first_step)
        seconds = max(seconds, known.last_step - known.first_step)
    *times, batches = (
        sum(part) / len(splits) for part in zip(*(s.start for s in splits), strict=True)
    )
    typical = median(split.step_seconds for split in splits)
    return (known or Training(first, first))._replace(
        first_step=round(first, 3),
        last_step=round(first + seconds, 3),
        steps=max((known and known.steps) or 0, most),
        resumed_from=(known and known.resumed_from) or _resumed_from(ranks),
        step_seconds=round(typical, 6) or None,
        start=Start._make([*(round(part, 2) for part in times), round(batches)]),
    )
