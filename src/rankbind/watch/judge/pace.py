"""Rules for a job that gets on, but slowly. Each follows a wait to its cause."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from statistics import fmean, median, median_high

from ...findings.catalogue import Finding
from .. import stacks
from ..hook.facts_pace import COMPILING, OWN, PAUSED
from ..time_split import infers_waits
from . import hardware, wording
from .cpus import about_cpus
from .job import Job
from .loader import about_loader
from .slowing import duration
from .timed import (
    SHORTEST,
    Timed,
    about,
    above,
    activity,
    commonest_line,
    costliest_lines,
    is_on_all_hosts,
    recent,
)
from .transfers import waiting_call
from .wording import at, finding, verb, who

_FEWEST_COLLECTIONS, _FEWEST_MEASURED = 3, 3
# Shares of the time from which a cause is worth a finding.
_GC, _PAUSED, _UNEVEN = 0.1, 0.15, 0.12
_LATE, _LATE_OF_LATE = 0.12, 0.18  # a rank that is 30% slower makes about 0.2
_SAMPLED_EVERY = 0.1  # seconds
_COMPILING, _FEWEST_COMPILATIONS = 0.15, 4  # the first steps and an evaluation may compile anew


def late_rank(job: Job, whole: Sequence[Timed]) -> Finding | None:
    """The ranks that wait much less than the others are those that they wait for."""
    paces = [one.pace for one in whole]
    is_inferred = infers_waits(paces)
    if len(whole) < 2 or not (is_inferred or all(pace.sees_calls for pace in paces)):
        return None
    found = [
        (gap, late, timed)
        for timed in (whole, *recent(whole))
        for gap, late in [_lateness(timed, _LATE if timed is whole else _LATE_OF_LATE)]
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
        # A device that waits in a collective hides a loader that is nearly as slow.
        theirs, own = (fmean(one.share("fetching") for one in ranks) for ranks in (others, late))
        is_shared = theirs > 0.75 * own or fmean(one.share("loader") for one in others) > gap
        return None if is_shared else about_loader(job, late)
    if explains(lambda one: one.queued):
        return about_cpus(job, late)
    if explains(lambda one: one.share("gc")):
        return _collector(job, late)
    since = None if is_inferred else _since(late[0], others[0], gap)
    # If all ranks wait for data longer than for this one, the loader is the thing to mend first.
    if (since is not None and since < SHORTEST) or fmean(t.share("loader") for t in late) > gap:
        return None
    if not late[0].pace.has_device:
        return _slow_rank(late, others, gap, since) if explains(lambda one: one.working) else None
    if explains(lambda one: one.on_host):
        return None if is_on_all_hosts(late, others) else _slow_rank(late, others, gap, since)
    # A device that idles much has time to spare, and the samples of its idling are less exact.
    if late[0].share("idle") < gap and explains(lambda one: one.on_device):
        return _slow_rank(late, others, gap, since, is_device=True)
    return None


def _lateness(timed: Sequence[Timed], least: float) -> tuple[float, list[Timed]]:
    usual, lowest = median_high(one.waiting for one in timed), min(one.waiting for one in timed)
    gap, window = usual - lowest, timed[0].window
    # How far two ranks' waits would differ by chance, were the late one always another.
    noise = 2 * fmean(one.window.noise for one in timed)
    if infers_waits([one.pace for one in timed]):  # from samples of the devices' idling
        idle = min(fmean(one.share("idle") for one in timed), 0.5)
        noise += 2 * window.seconds * _SAMPLED_EVERY * idle * (1 - idle)
    elif timed[0].pace.has_device:  # only some of its steps are measured
        measured = min(one.window.measured_steps for one in timed)
        if measured < _FEWEST_MEASURED:
            return 0.0, []
        noise *= max(window.steady_steps / max(measured, 1), 1.0)
    margin = 2.8 + math.sqrt(2 * math.log(len(timed)))
    if gap < max(least, margin * math.sqrt(noise) / window.seconds) or lowest > 0.6 * usual:
        return 0.0, []
    return gap, [one for one in timed if one.waiting < usual - gap / 2]


def _since(late: Timed, other: Timed, gap: float) -> float | None:
    """For how many seconds it has been late, by all the waiting it has caused. None for always."""
    pairs = zip(late.pace.windows[::-1], other.pace.windows[::-1], strict=False)
    caused = max(b.steady_waited - a.steady_waited for a, b in pairs)
    return None if caused / gap > 0.85 * late.pace.windows[-1].steady else caused / gap


def _slow_rank(
    late: Sequence[Timed],
    others: Sequence[Timed],
    gap: float,
    since: float | None,
    is_device: bool = False,
) -> Finding:
    ranks, first, other = [one.rank for one in late], late[0], others[0]
    theirs = dict(other.pace.lines.get(OWN, ()))
    # Where it spends more time than they do, which need not be where it spends most.
    excess = {
        frame: share * first.on_host - theirs.get(frame, 0) * other.on_host
        for frame, share in first.pace.lines.get(OWN, ())
    }
    stack = [max(excess, key=excess.__getitem__)] if excess and not is_device else []
    when = "since the first step" if since is None else f"for the last {duration(since)}"
    evidence = (
        f"{who(ranks)} {verb(ranks, 'has', 'have')} been slower than the others {when}{at(stack)}"
    )
    call, sites = waiting_call(others)
    details = [
        f"They wait {first.waiting + gap:.0%} of the time{call}, and it waits "
        f"{first.waiting:.0%}. Steps could be {1 / max(1 - gap, 0.01):.1f} times as fast."
    ]
    host = ranks[0].host
    fix = f"compare its data and its work on that line with theirs, and look at {host}"
    if is_device:
        longer = gap / max(1 - gap - first.waiting - first.share("idle"), 0.01)
        details.append(f"Its host keeps up, but its GPU takes {longer:.0%} longer over a step.")
        fix = (
            "check that it is given no more work than the others, and that no other process uses "
            f"its GPU; otherwise {wording.exclude(host)}"
        )
    elif first.pace.has_device:
        idle = first.share("idle")
        details.append(f"Its GPU waits for its host, and idles {idle:.0%} of the time.")
    if (is_device or not first.pace.has_device) and (throttling := hardware.throttling(first.rank)):
        details.append(throttling)
        fix = wording.exclude(host)
    return finding("slow-rank", evidence, fix, ranks, stack, details, sites)


def recompiling(job: Job, timed: Sequence[Timed]) -> Finding | None:
    often = [one for one in timed if one.window.compiling_steps >= _FEWEST_COMPILATIONS]
    if found := above(often, lambda one: one.share("compiling"), _COMPILING):
        share, window = fmean(one.share("compiling") for one in found), found[0].window
        stack = commonest_line(found, COMPILING)
        fix = (
            "run with TORCH_LOGS=recompiles to see which input changes; then pad it to one "
            "shape, or mark its size with torch._dynamo.mark_dynamic"
        )
        what = f"lose {share:.0%} of the time to recompilation{at(stack)}"
        steps = f"{window.compiling_steps:.0f} of the {window.steps:.0f} steps"
        details = (f"The compiler has run again in {steps} after the first.",)
        return about("long-pauses", job, found, what, fix, stack)._replace(details=details)
    return None


def long_pauses(job: Job, timed: Sequence[Timed]) -> Finding | None:
    repeated = [one for one in timed if one.window.pauses > 1]
    paused = above(repeated, lambda one: one.share("paused"), _PAUSED)
    # Compiling makes much garbage, but only at first, and in a few steps.
    lasting = [one for one in timed if one.pace.windows[-2:][0].gc > one.window.gc / 10]
    lasting = [one for one in lasting if one.window.gc_steps >= _FEWEST_COLLECTIONS]
    collecting = above(lasting, lambda one: one.share("gc"), _GC)
    if collecting and not (paused and paused[0].window.paused > collecting[0].window.gc):
        return _collector(job, collecting)
    if paused:
        share = fmean(one.share("paused") for one in paused)
        stack = commonest_line(paused, PAUSED)
        length = median(one.window.paused / one.window.pauses for one in paused)
        what = f"lose {share:.0%} of the time in pauses of {length:.1f} s{at(stack)}"
        fix = "do that less often, or in the background, as with an asynchronous checkpoint"
        lines = [line for line in costliest_lines(paused, PAUSED) if line.frame in stack]
        details = tuple(f"That line {activity(line)}." for line in lines)
        return about("long-pauses", job, paused, what, fix, stack)._replace(details=details)
    return None


def _collector(job: Job, timed: Sequence[Timed]) -> Finding:
    share, stack = fmean(one.share("gc") for one in timed), commonest_line(timed, "gc")
    what = f"lose {share:.0%} of the time to Python's garbage collector{at(stack)}"
    fix = "call gc.freeze() after the set-up, and collect rarely, on all ranks in the same step"
    return about("long-pauses", job, timed, what, fix, stack)


def uneven_steps(job: Job, timed: Sequence[Timed]) -> Finding | None:
    waiting = min(one.waiting for one in timed)
    swing = fmean(math.sqrt(t.window.noise * t.window.steps) / t.window.seconds for t in timed)
    # With more ranks each is the late one more rarely, and the others wait all the same.
    lost = min(waiting, swing * math.sqrt(min(len(timed), 16) / 2))
    if len(timed) > 1 and lost >= _UNEVEN and lost > 2 * max(t.queued for t in timed):
        is_host = fmean(one.on_host for one in timed) > lost / 2
        stack = commonest_line(timed, OWN) if is_host else ()
        call, waits_at = waiting_call(timed)
        evidence = (
            f"the ranks wait for each other {waiting:.0%} of the time{call}, and the late one "
            "changes from step to step"
        )
        details = [f"They work mostly in {stacks.place(stack)}."] if stack else []
        fix = "give the ranks equal work in each step, as by grouping samples of like length"
        sites = wording.location([one.rank for one in timed], stack)
        return finding("uneven-steps", evidence, fix, (), stack, details, sites + waits_at)
    return None
