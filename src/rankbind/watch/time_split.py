"""Where each rank's time has gone in this attempt, from its first step on. Pure."""

from __future__ import annotations

from ..base.hints import Iterable, Record, Sequence
from .evidence import Evidence, Frame
from .hook.facts_pace import COMPILING, HIDDEN, OWN, WAITED, LineTime, Pace, Window
from .hook.facts_pace import Start as Start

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


class Timed(Record):
    """One rank in one window of steps."""

    rank: Evidence
    pace: Pace
    window: Window

    def share(self, field: str) -> float:
        seconds: float = getattr(self.window, field)
        return min(seconds / self.window.seconds, 1.0)  # samples may add up to a little more

    def at_line(self, frame: Frame) -> float:
        """The share of the time that its host spends there, even if its device hides that."""
        lost, hidden = (dict(self.pace.lines.get(k, ())).get(frame, 0.0) for k in (OWN, HIDDEN))
        return lost * self.on_host + hidden * (1 - self.share("idle"))

    @property
    def waiting(self) -> float:
        """Its share of waiting in ordinary steps, so that one long pause makes no rank slow."""
        return self.window.steady_waited / max(self.window.steady, 1e-3)

    @property
    def working(self) -> float:
        return 1 - sum(map(self.share, ("loader", "waited", "gc", "paused")))

    @property
    def on_host(self) -> float:
        """The share that the host's ordinary work costs: with a device, only while that idles."""
        lost = self.share("idle") if self.pace.has_device else 1 - self.share("waited")
        return max(lost - sum(map(self.share, ("loader", "gc", "paused", "compiling"))), 0.0)

    @property
    def on_device(self) -> float:
        """The share in which its device computes."""
        return 1 - self.share("idle") - self.share("waited")

    @property
    def queued(self) -> float:
        """The share that queueing for a CPU costs. A busy device hides it."""
        queued = self.rank.resources.queued
        if not self.pace.has_device:
            return queued
        # Queueing is not the cause either if the host is at lines that sleep, and want no CPU.
        computing = sum(part.computing for part in self.line_times())
        return min(queued, self.share("idle"), 2 * computing / self.pace.windows[-1].seconds)

    def line_times(self) -> list[LineTime]:
        """A thread that queues for a CPU, or waits for torch's own threads, counts as computing."""
        running = max(1 - self.rank.resources.queued, 0.05)
        return [
            part._replace(
                computing=part.seconds
                if part.in_model and part.through
                else min(part.computing / running, part.seconds)
            )
            for part in self.pace.totals
        ]


def of_ranks(ranks: Sequence[Evidence]) -> dict[int, Split]:
    """For those that have made steps."""
    return {one.rank.rank: _split(one) for one in in_window(ranks, -1)}


def infers_waits(timed: Sequence[Timed]) -> bool:
    """No event is put around collectives inside a CUDA graph, or once they are too many."""
    is_hidden = any(one.pace.has_captured_calls or not one.pace.sees_calls for one in timed)
    return is_hidden and all(one.pace.has_device for one in timed)


def in_window(ranks: Sequence[Evidence], number: int) -> list[Timed]:
    """The ranks that have made steps, each in its window of that number.

    Waits that could not be measured are added. The ranks keep in step, so a device that idles less
    than another, with the same work, waits for that much longer.
    """
    timed = [Timed(rank, rank.pace, rank.pace.windows[number]) for rank in ranks if rank.pace]
    if infers_waits(timed):
        outside = [(t.window.idle + t.window.waited) / max(t.window.seconds, 1e-6) for t in timed]
        most = max(outside)
        timed = [_with_wait(one, most - share) for one, share in zip(timed, outside, strict=True)]
    return timed


def _with_wait(one: Timed, share: float) -> Timed:
    waited = one.window.waited + share * one.window.seconds
    steady_waited = one.window.steady_waited + share * one.window.steady
    return one._replace(window=one.window._replace(waited=waited, steady_waited=steady_waited))


def _split(timed: Timed) -> Split:
    rank, pace, total = timed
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
        lines=lines_of(timed.line_times()),
        steps=int(total.steps) + 1,
        step_seconds=pace.median_step or total.seconds / max(total.steps, 1),
        since_last_step=max(pace.since_last_step, rank.idle),
        start=pace.start,
    )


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
