"""Where each rank's time has gone in this attempt, from its first step on. Pure."""

from __future__ import annotations

from ..base.hints import Iterable, Record, Sequence
from .evidence import Evidence
from .hook.facts_pace import COMPILING, WAITED, LineTime, Pace, Window
from .hook.facts_pace import Start as Start
from .hook.frames import Frame

# What the host does at a line.
COMPUTES, WAITS_FOR_IO, WAITS_FOR_DEVICE, COMPILES = "computes", "io", "device", "compiles"


class Line(Record):
    """Where the host was while its device idled or, without one, while it did not wait."""

    frame: Frame
    seconds: float
    doing: str = COMPUTES
    through: str = ""  # the library's function that tells more, as below `trainer.train()`


class Split(Record):
    """Seconds from the end of the first step to the end of the last one."""

    loader: float
    other_ranks: float
    gc: float
    own: float
    device_idle: float | None = None  # lies within the four above; None without an accelerator
    lines: tuple[Line, ...] = ()  # greatest first
    steps: int = 0  # with the first
    step_seconds: float = 0.0  # the median
    since_last_step: float = 0.0  # up to when the evidence was taken
    start: Start = Start()

    @property
    def seconds(self) -> float:
        return self.loader + self.other_ranks + self.gc + self.own

    def share(self, seconds: float) -> float:
        return seconds / max(self.seconds, 1e-6)


def of_ranks(ranks: Sequence[Evidence]) -> dict[int, Split]:
    """For those that have made steps."""
    paced = [(rank, rank.pace) for rank in ranks if rank.pace]
    totals = windows_of([pace for _, pace in paced], -1)
    return {
        rank.rank: _split(rank, pace, total)
        for (rank, pace), total in zip(paced, totals, strict=True)
    }


def infers_waits(paces: Sequence[Pace]) -> bool:
    """No event is put around collectives inside a CUDA graph, or once they are too many."""
    is_hidden = any(pace.has_captured_calls or not pace.sees_calls for pace in paces)
    return is_hidden and all(pace.has_device for pace in paces)


def windows_of(paces: Sequence[Pace], number: int) -> list[Window]:
    """Each rank's window of that number, with the waits that could not be measured.

    The ranks keep in step. So a device that idles less than another, with the same work, waits for
    that much longer.
    """
    windows = [pace.windows[number] for pace in paces]
    if not infers_waits(paces):
        return windows
    outside = [(one.idle + one.waited) / max(one.seconds, 1e-6) for one in windows]
    most = max(outside, default=0.0)
    return [
        one._replace(
            waited=one.waited + (most - share) * one.seconds,
            steady_waited=one.steady_waited + (most - share) * one.steady,
        )
        for one, share in zip(windows, outside, strict=True)
    ]


def _split(rank: Evidence, pace: Pace, total: Window) -> Split:
    # Samples and estimates may add up to a little more than the time that has passed.
    parts = [max(seconds, 0.0) for seconds in (total.loader, total.waited, total.gc)]
    scale = min(total.seconds / max(sum(parts), 1e-9), 1.0)
    loader, other_ranks, gc = (part * scale for part in parts)
    return Split(
        loader,
        other_ranks,
        gc,
        own=total.seconds - sum(parts) * scale,
        device_idle=min(total.idle, total.seconds) if pace.has_device else None,
        lines=lines_of(line_times(rank)),
        steps=int(total.steps) + 1,
        step_seconds=pace.median_step or total.seconds / max(total.steps, 1),
        since_last_step=max(pace.since_last_step, rank.idle),
        start=pace.start,
    )


def line_times(rank: Evidence) -> list[LineTime]:
    """A thread that queues for a CPU, or waits for torch's own threads, counts as computing."""
    running = max(1 - rank.resources.queued, 0.05)
    return [
        part._replace(
            computing=part.seconds
            if part.in_model and part.through
            else min(part.computing / running, part.seconds)
        )
        for part in (rank.pace.totals if rank.pace else ())
    ]


def lines_of(totals: Iterable[LineTime]) -> tuple[Line, ...]:
    """One for each line, greatest first. Its greatest kind of time says what it does."""
    found: dict[Frame, Line] = {}
    for part in sorted(totals, key=lambda part: -part.seconds):
        line = found.get(part.frame) or Line(part.frame, 0.0, _doing(part), part.through)
        found[part.frame] = line._replace(seconds=line.seconds + part.seconds)
    return tuple(sorted(found.values(), key=lambda line: -line.seconds))


def _doing(part: LineTime) -> str:
    if part.kind == COMPILING:
        return COMPILES
    if part.fetches or part.through.endswith("synchronize"):
        return WAITS_FOR_DEVICE
    is_computing = part.kind != WAITED and part.computing >= part.seconds / 2
    return COMPUTES if is_computing else WAITS_FOR_IO
