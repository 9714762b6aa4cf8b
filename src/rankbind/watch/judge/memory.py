"""Memory that grows from step to step, on the host or on the device."""

from __future__ import annotations

from itertools import pairwise

from ...base.hints import Record
from ...findings.catalogue import Finding
from ..evidence import Evidence
from ..hook.growth import Growth
from .job import Job
from .wording import duration, finding, who

_PARTS = 4  # the run is cut into this many parts, and memory must have grown in each
_FEWEST_SIZES = 9
_LEAST_BYTES, _LEAST_SHARE = 100 << 20, 0.05
_LONG_ENOUGH = 300.0  # seconds of growth, after which a running job is warned
_SOON, _SOME_DAY = 3600.0, 7 * 86400.0  # seconds until the memory is full


class Trend(Record):
    """Steady growth that has lasted until the last reading."""

    kind: str  # "GPU" or "host"
    first: int  # bytes
    last: int
    seconds: float
    limit: int

    @property
    def seconds_left(self) -> float:
        rate = (self.last - self.first) / self.seconds
        return max(self.limit - self.last, 0) / rate if self.limit else float("inf")


def _trend(growth: Growth, kind: str) -> Trend | None:
    """Over the whole run, or else over its second half, as a leak may begin late.

    A cache that fills grows ever more slowly, so the last part must keep up with the others.
    """
    everything = growth.sizes[:-1]  # the last interval is not over, and may hold the script's end
    for sizes in (everything[1:], everything[len(everything) // 2 :]):  # the first steps allocate
        if len(sizes) < _FEWEST_SIZES:
            continue
        # A size that is freed again later, as at an epoch's end, is not growth.
        floor = [min(sizes[n:]) for n in range(len(sizes))]
        ends = [part * (len(floor) - 1) // _PARTS for part in range(_PARTS + 1)]
        rates = [(floor[b] - floor[a]) / (b - a) for a, b in pairwise(ends)]
        grown = floor[-1] - floor[0]
        mean = grown / ends[-1]
        is_steady = min(rates) > 0.3 * mean and rates[-1] > 0.6 * mean
        if is_steady and grown >= max(_LEAST_BYTES, _LEAST_SHARE * floor[0]):
            seconds = growth.seconds * ends[-1] / len(everything)
            return Trend(kind, floor[0], floor[-1], seconds, growth.limit)
    return None


def _trends(rank: Evidence) -> list[Trend]:
    """The memory that will be full first comes first."""
    device = rank.torch_state.device_memory if rank.torch_state else Growth()
    found = filter(None, (_trend(device, "GPU"), _trend(rank.resources.memory, "host")))
    return sorted(found, key=lambda trend: trend.seconds_left)


def _is_worth_saying(rank: Evidence, trend: Trend) -> bool:
    """A cache that is still filling looks like a leak, so a running job is given time."""
    if rank.finished or not rank.is_alive or trend.seconds_left < trend.seconds:
        return True
    uses = rank.loader.uses if rank.loader else ()
    main = max(uses, key=lambda use: use.batches, default=None)
    may_fill_cache = main is not None and main.epochs < 2 and not main.is_stream
    horizon = _SOON if may_fill_cache else _SOME_DAY
    return trend.seconds >= _LONG_ENOUGH and trend.seconds_left < horizon


def _size(size: float) -> str:
    return f"{size / (1 << 30):.1f} GiB" if size >= 1 << 30 else f"{size / (1 << 20):.0f} MiB"


def _course(rank: Evidence, trend: Trend) -> str:
    text = f"from {_size(trend.first)} to {_size(trend.last)} in {duration(trend.seconds)}"
    steps = rank.pace.windows[-1] if rank.pace else None
    if steps and steps.steps:
        per_step = (trend.last - trend.first) / trend.seconds * steps.seconds / steps.steps
        text += f", or {per_step / (1 << 20):.{1 if per_step > 1 << 20 else 3}f} MiB a step"
    return text


def _is_in_workers(rank: Evidence, trend: Trend) -> bool:
    return trend.kind == "host" and rank.resources.worker_memory > (trend.last - trend.first) / 2


def _fix(rank: Evidence, trend: Trend) -> str:
    if _is_in_workers(rank, trend):
        return (
            "look for what the dataset keeps. If it holds a large list or dict, keep that in a "
            "NumPy or Arrow array, as each worker copies the Python objects that it reads"
        )
    return (
        "look for what each step keeps, such as a loss or an output that is summed or appended "
        "without .item() or .detach()"
    )


def memory_growth(job: Job) -> Finding | None:
    growing = [(r, trend) for r in job.ranks for trend in _trends(r) if _is_worth_saying(r, trend)]
    if not growing:
        return None
    rank, trend = min(growing, key=lambda pair: pair[1].seconds_left)
    ranks = [other for other, its in growing if its.kind == trend.kind]
    is_general = len(ranks) > job.size / 2
    kind = f"{trend.kind} memory"
    subject = f"the ranks' {kind}" if is_general else f"the {kind} of {who(ranks)}"
    details = [f"On rank {rank.rank} it has gone {_course(rank, trend)}."]
    if _is_in_workers(rank, trend):
        details.append("Most of the growth is in the rank's child processes, such as its workers.")
    # The ranks of a host fill its memory together.
    sharers = 1 if trend.kind == "GPU" else sum(other.host == rank.host for other in ranks)
    if trend.limit:
        details.append(f"At that rate it is full in {duration(trend.seconds_left / sharers)}.")
    evidence, fix = f"{subject} grows steadily", _fix(rank, trend)
    return finding("memory-growth", evidence, fix, ranks, details=details, blames=not is_general)


def recall(rank: Evidence) -> list[str]:
    """Sentences for the verdict on a rank that has failed, if its memory had been growing."""
    return [
        f"Its {trend.kind} memory had grown steadily, {_course(rank, trend)}. "
        f"If the memory ran out, {_fix(rank, trend)}."
        for trend in _trends(rank)[:1]
    ]
