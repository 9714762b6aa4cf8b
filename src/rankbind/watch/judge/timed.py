"""Ranks in one window of steps, and what the rules for slow jobs ask of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean

from ...base.hints import Record
from ..evidence import Evidence, Frame
from ..hook.facts_pace import HIDDEN, OWN, LineTime, Pace, Window
from ..time_split import (
    COMPILES,
    COMPUTES,
    WAITS_FOR_DEVICE,
    Line,
    line_times,
    lines_of,
    windows_of,
)

_FEWEST_STEPS = 10
SHORTEST = 3.0  # seconds of steps
_MANY_STEPS, _SHORTEST_OF_MANY = 300, 2.0


class Timed(Record):
    """One rank in one window."""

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
        """The share of its ordinary steps only, so that one long pause makes no rank slow."""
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
        # Nor is it the cause if the device idles at lines that sleep, and so want no CPU.
        computing = (
            sum(part.computing for part in line_times(self.rank)) / self.pace.windows[-1].seconds
        )
        return min(queued, self.share("idle"), 2 * computing)


def since_first_step(ranks: Sequence[Evidence]) -> list[Timed]:
    """The ranks that make steps, over all of them. Empty until there are enough to judge by."""
    paced = [(r, r.pace) for r in ranks if r.pace and r.pace.windows[-1].steps >= _FEWEST_STEPS]
    is_enough = paced and all(_is_long_enough(pace.windows[-1]) for _, pace in paced)
    return _in_window(paced, -1) if is_enough else []


def _is_long_enough(window: Window) -> bool:
    return window.seconds >= (SHORTEST if window.steps < _MANY_STEPS else _SHORTEST_OF_MANY)


def recent(timed: Sequence[Timed], shortest: float = 0.0) -> list[list[Timed]]:
    """The same ranks over ever more recent steps, down to `shortest` seconds."""
    paced = [(one.rank, one.pace) for one in timed]
    numbers = reversed(range(min(len(pace.windows) for _, pace in paced) - 1))
    return [
        ranks
        for ranks in (_in_window(paced, number) for number in numbers)
        if ranks[0].window.seconds >= shortest and ranks[0].window.steps >= _FEWEST_STEPS
    ]


def _in_window(paced: Sequence[tuple[Evidence, Pace]], number: int) -> list[Timed]:
    windows = windows_of([pace for _, pace in paced], number)
    return [Timed(*pair, window) for pair, window in zip(paced, windows, strict=True)]


def commonest_line(timed: Sequence[Timed], kind: str) -> tuple[Frame, ...]:
    """The line at which most of that kind of time is spent, as a stack."""
    shares: Counter[Frame] = Counter()
    for one in timed:
        shares.update(dict(one.pace.lines.get(kind, ())))
    return tuple(frame for frame, _ in shares.most_common(1))


def is_on_all_hosts(late: Sequence[Timed], others: Sequence[Timed]) -> bool:
    """Whether the other ranks' hosts also spend most of that time at the line that holds these up.

    Of equally slow hosts, one may have begun a little earlier. Its device then waits in every
    collective, and so never idles.
    """
    return any(
        fmean(one.at_line(frame) for one in others) > 0.6 * fmean(t.at_line(frame) for t in late)
        for frame in commonest_line(late, OWN)
    )


def costliest_lines(timed: Sequence[Timed], *kinds: str) -> tuple[Line, ...]:
    """The lines with those kinds of time. `seconds` is a share of all since the first step."""
    parts: dict[tuple[Frame, str], LineTime] = {}
    for one in timed:
        whole = len(timed) * one.pace.windows[-1].seconds
        for part in line_times(one.rank):
            if part.kind in kinds:
                key = part.frame, part.kind
                sums = parts.get(key) or part._replace(seconds=0.0, computing=0.0)
                parts[key] = sums._replace(
                    seconds=sums.seconds + part.seconds / whole,
                    computing=sums.computing + part.computing / whole,
                )
    return lines_of(parts.values())


def activity(line: Line) -> str:
    """What the host does there, such as `computes, in pad`."""
    words = {COMPUTES: "computes", WAITS_FOR_DEVICE: "waits for the GPU", COMPILES: "compiles"}
    doing = words.get(line.doing, "sleeps or waits for I/O")
    return f"{doing}, in {line.through}" if line.through and line.doing != COMPILES else doing


def mean_share(timed: Sequence[Timed], field: str) -> float:
    return fmean(one.share(field) for one in timed)


def the_rest(timed: Sequence[Timed], some: Sequence[Timed]) -> list[Timed]:
    numbers = {one.rank.rank for one in some}
    return [one for one in timed if one.rank.rank not in numbers]


def above(timed: Sequence[Timed], share: Callable[[Timed], float], least: float) -> list[Timed]:
    """The ranks with at least half the worst rank's share, if the worst reaches `least`."""
    worst = max(map(share, timed), default=0.0)
    return [one for one in timed if share(one) >= worst / 2] if worst >= least else []
