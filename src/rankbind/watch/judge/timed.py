"""Ranks in one window of steps, and what the rules for slow jobs ask of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from ...base.records import Record
from ...findings.catalogue import Finding
from ..evidence import Evidence, Frame
from ..hook.facts_pace import Pace, Window
from . import wording
from .job import Job
from .wording import finding, verb, who

_FEWEST_STEPS = 10
SHORTEST = 3.0  # seconds of steps


class Timed(Record):
    """One rank in one window."""

    rank: Evidence
    pace: Pace
    window: Window

    def share(self, field: str) -> float:
        seconds: float = getattr(self.window, field)
        return seconds / self.window.seconds

    @property
    def waiting(self) -> float:
        """In its ordinary steps, so that one long pause makes no rank slow."""
        return self.window.steady_waited / max(self.window.steady, 1e-3) + self.share("pending")

    @property
    def working(self) -> float:
        return 1 - sum(map(self.share, ("loader", "waited", "pending", "gc", "paused")))


def windows(job: Job, shortest: float = 0.0) -> list[list[Timed]]:
    """The ranks that make steps, over all steps and then over ever more recent ones."""
    paced = [(rank, rank.pace) for rank in job.ranks if rank.pace]
    paced = [(rank, pace) for rank, pace in paced if pace.windows[-1].steps >= _FEWEST_STEPS]
    if not paced or min(pace.windows[-1].seconds for _, pace in paced) < SHORTEST:
        return []
    recent = range(min(len(pace.windows) for _, pace in paced) - 2, -1, -1)
    found = [[Timed(rank, pace, pace.windows[n]) for rank, pace in paced] for n in (-1, *recent)]
    return found[:1] + [
        timed
        for timed in found[1:]
        if timed[0].window.seconds >= shortest and timed[0].window.steps >= _FEWEST_STEPS
    ]


def commonest_line(timed: Sequence[Timed], kind: str) -> tuple[Frame, ...]:
    """The commonest for that kind of time, as a stack."""
    shares: Counter[Frame] = Counter()
    for one in timed:
        shares.update(dict(one.pace.lines.get(kind, ())))
    return tuple(frame for frame, _ in shares.most_common(1))


def about(
    code: str, job: Job, timed: Sequence[Timed], what: str, fix: str, stack: Sequence[Frame] = ()
) -> Finding:
    """`what` begins with a verb in the plural. Nobody is to blame for what all ranks suffer."""
    ranks = [one.rank for one in timed]
    if len(ranks) > job.size / 2:
        return finding(
            code, f"the ranks {what}", fix, (), stack, sites=wording.location(ranks, stack)
        )
    action, _, rest = what.partition(" ")
    return finding(code, f"{who(ranks)} {action}{verb(ranks, 's', '')} {rest}", fix, ranks, stack)


def above(timed: Sequence[Timed], share: Callable[[Timed], float], least: float) -> list[Timed]:
    """Those that suffer about as much as the worst, if that is enough to matter."""
    worst = max(map(share, timed), default=0.0)
    return [one for one in timed if share(one) >= worst / 2] if worst >= least else []
