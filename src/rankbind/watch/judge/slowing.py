"""The rules for steps that take longer than they did."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median

from ...findings.catalogue import Finding
from .. import stacks
from ..evidence import Frame
from ..hook.facts_pace import WAITED, Period
from ..time_split import Timed
from .job import Job
from .timed import activity, costliest_lines
from .wording import at, duration, finding, numbers

_GROWN, _JUMPED = 1.3, 1.5  # the last quarter's step over the first's
_LEAST_PART = 0.12  # the share of the growth that each quarter must add
_FEWEST_PERIODS, _FEWEST_STEPS, _ENOUGH_FOR_MEAN = 8, 40, 100
_SHORTEST_WITH_JUMP = 30.0  # seconds


def growing_steps(job: Job) -> Finding | None:
    """Each quarter of the run is slower than the one before. The growth is then the cause.

    The second quarter may be as quick as the first, while a device hides its host's growing work.
    """
    if periods := _periods(job.timed[0]):
        borders = [round(len(periods) * n / 4) for n in range(5)]
        steps = [median(map(_step, periods[start:end])) for start, end in pairwise(borders)]
        least = _LEAST_PART * (steps[-1] - steps[0])
        first, *later = (b - a for a, b in pairwise(steps))
        may_hide = job.timed[0].pace.has_device and first > -least
        if steps[-1] >= _GROWN * steps[0] and min(later) >= least and (first >= least or may_hide):
            return _about(job, periods, steps[0], steps[-1], "Steps have grown steadily")
    return None


def longer_steps(job: Job) -> Finding | None:
    """Steps have become longer and stayed so, and no other rule knows why."""
    if periods := _periods(job.timed[0]):
        steps, quarter = [period.usual_step for period in periods], len(periods) // 4
        early, late = median(steps[:quarter]), steps[-quarter:]
        if job.timed[0].window.seconds >= _SHORTEST_WITH_JUMP and min(late) >= _JUMPED * early:
            return _about(job, periods, early, median(late), "Steps have been longer")
    return None


def _periods(first: Timed) -> list[Period]:
    """The ranks keep in step, so the first one's periods stand for all. Empty if too few."""
    periods = [period for period in first.pace.periods if period.usual_step]
    is_enough = len(periods) >= _FEWEST_PERIODS and first.window.steps >= _FEWEST_STEPS
    return periods if is_enough else []


def _step(period: Period) -> float:
    """A step with its pauses. The mean of a few steps is off if the host runs ahead of its GPU."""
    if period.steps >= _ENOUGH_FOR_MEAN:
        return period.seconds / period.steps
    return period.usual_step + period.paused / period.steps


def _about(job: Job, periods: Sequence[Period], early: float, late: float, how: str) -> Finding:
    growth = late - early
    # It has begun after the last period in which steps were still as short as at first.
    short = [n for n, period in enumerate(periods) if _step(period) < early + growth / 10]
    since = periods[short[-1] + 1 :] if short else periods
    first_step = job.timed[0].window.steps + 1 - sum(period.steps for period in since)
    lasted = duration(sum(period.seconds for period in since))
    details = [f"{how} for the last {lasted}, since about step {first_step:.0f}."]
    frame, grown = _grown_line(job.timed, growth)
    stack = [frame] if frame else []
    ranks = [one.rank for one in grown]
    if frame:
        added = fmean(_growth(one)[frame] for one in grown)
        lines = costliest_lines(grown, *{part.kind for part in grown[0].pace.totals})
        doing = next(activity(line) for line in lines if line.frame == frame)
        details.append(
            f"On {numbers(ranks)}, {stacks.place(stack)} takes {_short(added)} more in a step "
            f"than at first. It {doing}."
        )
        fix = (
            "look there for something that grows with every step, such as a list, a file or a graph"
        )
    elif job.timed[0].pace.has_device and max(one.share("idle") for one in job.timed) < 0.1:
        details.append("The GPUs are busy, so it is their work or their waits that have grown.")
        fix = (
            "look for inputs that get longer, for a tensor that keeps earlier steps' graphs "
            "(detach it), and for GPUs that slow down as they get hot"
        )
    else:
        fix = "no line has grown by itself, so look at what else uses these hosts and their network"
    evidence = (
        f"a step takes {_short(late)}, {late / early:.1f} times the {_short(early)} that it took "
        f"at first{at(stack)}"
    )
    is_few = len(ranks) <= len(job.timed) / 2
    return finding("slowing", evidence, fix, ranks, stack, details, blames=is_few)


def _growth(one: Timed) -> dict[Frame, float]:
    found: dict[Frame, float] = {}
    for part in one.pace.totals:
        if part.kind != WAITED:
            found[part.frame] = found.get(part.frame, 0.0) + part.growth
    return found


def _grown_line(timed: Sequence[Timed], growth: float) -> tuple[Frame | None, list[Timed]]:
    """The line that explains most of that growth, and the ranks on which it does."""
    grown = [(one, _growth(one)) for one in timed]
    additions = [(added, frame) for _, lines in grown for frame, added in lines.items()]
    most, frame = max(additions, default=(0.0, None))
    if frame is None or most < growth / 3:
        return None, []
    return frame, [one for one, lines in grown if lines.get(frame, 0.0) > most / 2]


def _short(seconds: float) -> str:
    return f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else f"{seconds:.1f} s"
