"""What the rules for slow jobs ask of the ranks in one window of steps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean

from ..evidence import Evidence, Frame
from ..hook.facts_pace import OWN, LineTime
from ..time_split import COMPILES, COMPUTES, WAITS_FOR_DEVICE, Line, Timed, in_window, lines_of

_FEWEST_STEPS = 10
SHORTEST = 3.0  # seconds of steps
_MANY_STEPS, _SHORTEST_OF_MANY = 300, 2.0


def since_first_step(ranks: Sequence[Evidence]) -> list[Timed]:
    """The ranks that make steps, over all of them. Empty until there are enough to judge by."""
    paced = [rank for rank in ranks if rank.pace and rank.pace.windows[-1].steps >= _FEWEST_STEPS]
    timed = in_window(paced, -1)
    is_enough = all(
        one.window.seconds >= (SHORTEST if one.window.steps < _MANY_STEPS else _SHORTEST_OF_MANY)
        for one in timed
    )
    return timed if is_enough else []


def recent(timed: Sequence[Timed], shortest: float = 0.0) -> list[list[Timed]]:
    """The same ranks over ever more recent steps, down to `shortest` seconds."""
    ranks = [one.rank for one in timed]
    numbers = reversed(range(min(len(one.pace.windows) for one in timed) - 1))
    return [
        found
        for found in (in_window(ranks, number) for number in numbers)
        if found[0].window.seconds >= shortest and found[0].window.steps >= _FEWEST_STEPS
    ]


def commonest_line(timed: Sequence[Timed], kind: str) -> tuple[Frame, ...]:
    """The line at which most of that kind of time is spent, as a stack."""
    shares: Counter[Frame] = Counter()
    for one in timed:
        shares.update(dict(one.pace.lines.get(kind, ())))
    return tuple(frame for frame, _ in shares.most_common(1))


def is_on_all_hosts(late: Sequence[Timed], timed: Sequence[Timed]) -> bool:
    """Whether the other ranks' hosts also spend most of that time at the line that delays `late`.

    Of equally slow hosts, one may have begun a little earlier. Its device then waits in every
    collective, and so never idles.
    """
    numbers = {one.rank.rank for one in late}
    others = [one for one in timed if one.rank.rank not in numbers]
    return bool(others) and any(
        fmean(one.at_line(frame) for one in others) > 0.6 * fmean(t.at_line(frame) for t in late)
        for frame in commonest_line(late, OWN)
    )


def costliest_lines(timed: Sequence[Timed], *kinds: str) -> tuple[Line, ...]:
    """The lines with those kinds of time. `seconds` is a share of all since the first step."""
    parts: dict[tuple[Frame, str], LineTime] = {}
    for one in timed:
        whole = len(timed) * one.pace.windows[-1].seconds
        for part in one.line_times():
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


def above(timed: Sequence[Timed], share: Callable[[Timed], float], least: float) -> list[Timed]:
    """The ranks with at least half the worst rank's share, if the worst reaches `least`."""
    worst = max(map(share, timed), default=0.0)
    return [one for one in timed if share(one) >= worst / 2] if worst >= least else []
