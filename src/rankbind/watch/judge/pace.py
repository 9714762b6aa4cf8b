"""Rules for a job that gets on, but slowly. Each follows a wait to its cause."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from statistics import fmean, median, median_high

from ...findings.catalogue import Finding
from .. import stacks
from . import hardware, wording
from .cpus import about_cpus, cpu_starved
from .job import Job
from .loader import about_loader, loader_bound
from .timed import SHORTEST, Timed, about, above, commonest_line, windows
from .wording import at, finding, verb, who

_FEWEST_COLLECTIONS = 3
# Shares of the time from which a cause is worth a finding.
_GC, _PAUSED, _UNEVEN = 0.1, 0.15, 0.12
_LATE, _LATE_OF_LATE = 0.12, 0.18  # a rank that is 30% slower makes about 0.2
_SAMPLED_EVERY = 0.33  # seconds


def late_rank(job: Job) -> Finding | None:
    """The ranks that wait much less than the others are those that they wait for."""
    compared = [timed for timed in windows(job) if len(timed) > 1]
    found = [
        (gap, late, timed)
        for timed in compared
        for gap, late in [_lateness(timed, _LATE if timed is compared[0] else _LATE_OF_LATE)]
        if late
    ]
    if not found:
        return None
    widest = max(gap for gap, _, _ in found)
    gap, late, timed = next(one for one in found if one[0] >= 0.8 * widest)
    numbers = {one.rank.rank for one in late}
    others = [one for one in timed if one.rank.rank not in numbers]

    def explains(share: Callable[[Timed], float]) -> bool:
        return fmean(map(share, late)) - fmean(map(share, others)) > gap / 2

    if explains(lambda one: one.share("loader")):
        return about_loader(job, late)
    if explains(lambda one: one.rank.resources.queued):
        return about_cpus(job, late)
    if explains(lambda one: one.share("gc")):
        return _collector(job, late)
    since = _since(late[0], others[0], gap)
    if explains(lambda one: one.working) and (since is None or since >= SHORTEST):
        return _slow_rank(late, others, gap, since)
    return None


def _lateness(timed: Sequence[Timed], least: float) -> tuple[float, list[Timed]]:
    usual, lowest = median_high(one.waiting for one in timed), min(one.waiting for one in timed)
    gap, window = usual - lowest, timed[0].window
    # How far two ranks' waits would differ by chance, were the late one always another.
    noise = 2 * fmean(one.window.noise for one in timed)
    noise += window.seconds * _SAMPLED_EVERY / 4 if any(t.window.pending for t in timed) else 0
    margin = 2.8 + math.sqrt(2 * math.log(len(timed)))
    if gap < max(least, margin * math.sqrt(noise) / window.seconds) or lowest > 0.6 * usual:
        return 0.0, []
    return gap, [one for one in timed if one.waiting < usual - gap / 2]


def _since(late: Timed, other: Timed, gap: float) -> float | None:
    """For how many seconds it has been late, by all the waiting it has caused. None for always."""
    pairs = zip(late.pace.windows[::-1], other.pace.windows[::-1], strict=False)
    caused = max(b.steady_waited + b.pending - a.steady_waited - a.pending for a, b in pairs)
    return None if caused / gap > 0.85 * late.pace.windows[-1].seconds else caused / gap


def _slow_rank(
    late: Sequence[Timed], others: Sequence[Timed], gap: float, since: float | None
) -> Finding:
    ranks, first = [one.rank for one in late], late[0]
    theirs = dict(others[0].pace.lines.get("own", ()))
    own = first.pace.lines.get("own", [])
    # Where it spends more time than they do, which need not be where it spends most.
    excess = {
        f: n * (1 - first.waiting) - theirs.get(f, 0) * (1 - first.waiting - gap) for f, n in own
    }
    stack = [max(excess, key=excess.__getitem__)] if excess else []
    when = "since the first step" if since is None else f"for the last {_duration(since)}"
    evidence = (
        f"{who(ranks)} {verb(ranks, 'has', 'have')} been slower than the others {when}{at(stack)}"
    )
    details = [
        f"They wait {first.waiting + gap:.0%} of the time, and it waits {first.waiting:.0%}. "
        f"Steps could be {1 / max(1 - gap, 0.01):.1f} times as fast."
    ]
    fix = f"compare its data and its work on that line with theirs, and look at {ranks[0].host}"
    if throttling := hardware.throttling(first.rank):
        details.append(throttling)
        fix = wording.exclude(ranks[0].host)
    return finding("slow-rank", evidence, fix, ranks, stack, details)


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def long_pauses(job: Job) -> Finding | None:
    for timed in windows(job)[:1]:
        repeated = [one for one in timed if one.window.pauses > 1]
        paused = above(repeated, lambda one: one.share("paused"), _PAUSED)
        # Compiling makes much garbage, but only at first, and in a few steps.
        lasting = [one for one in timed if one.pace.windows[-2:][0].gc > one.window.gc / 10]
        lasting = [one for one in lasting if one.window.gc_steps >= _FEWEST_COLLECTIONS]
        collecting = above(lasting, lambda one: one.share("gc"), _GC)
        if collecting and not (paused and paused[0].window.paused > collecting[0].window.gc):
            return _collector(job, collecting)
        if paused:
            share, stack = (
                fmean(one.share("paused") for one in paused),
                commonest_line(paused, "paused"),
            )
            length = median(one.window.paused / one.window.pauses for one in paused)
            what = f"lose {share:.0%} of the time in pauses of {length:.1f} s{at(stack)}"
            fix = "do that less often, or in the background, as with an asynchronous checkpoint"
            return about("long-pauses", job, paused, what, fix, stack)
    return None


def _collector(job: Job, timed: Sequence[Timed]) -> Finding:
    share, stack = fmean(one.share("gc") for one in timed), commonest_line(timed, "gc")
    what = f"lose {share:.0%} of the time to Python's garbage collector{at(stack)}"
    fix = "call gc.freeze() after the set-up, and collect rarely, on all ranks in the same step"
    return about("long-pauses", job, timed, what, fix, stack)


def uneven_steps(job: Job) -> Finding | None:
    for timed in windows(job)[:1]:
        waiting = min(one.waiting for one in timed)
        swing = fmean(math.sqrt(t.window.noise * t.window.steps) / t.window.seconds for t in timed)
        # With more ranks each is the late one more rarely, and the others wait all the same.
        lost = min(waiting, swing * math.sqrt(min(len(timed), 16) / 2))
        if (
            len(timed) > 1
            and lost >= _UNEVEN
            and lost > 2 * max(t.rank.resources.queued for t in timed)
        ):
            stack = commonest_line(timed, "own")
            evidence = (
                f"the ranks wait for each other {waiting:.0%} of the time, and the late one "
                "changes from step to step"
            )
            details = [f"They work mostly in {stacks.place(stack)}."] if stack else []
            fix = "give the ranks equal work in each step, as by grouping samples of like length"
            sites = wording.location([one.rank for one in timed], stack)
            return finding("uneven-steps", evidence, fix, (), stack, details, sites)
    return None


# Why a job that gets on is slow. The first rule that finds something has the word.
RULES = (late_rank, cpu_starved, loader_bound, long_pauses, uneven_steps)
