"""The rules for ranks that wait for each other: for a late rank, or for the transfers."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean, median_high

from ...findings.catalogue import Finding, Location
from .. import stacks
from ..hook.facts_pace import OWN, CallTime
from ..time_split import Timed, infers_waits
from . import hardware, wording
from .host import about_collector, about_cpus
from .job import Job
from .loader import about_loader
from .timed import SHORTEST, commonest_line, is_on_all_hosts, mean_share, recent
from .wording import at, duration, finding, verb, who

# Shares of the time from which a cause is worth a finding.
_UNEVEN, _TRANSFERS = 0.12, 0.25
_LATE, _LATE_OF_LATE = 0.12, 0.18  # in all steps, and in recent ones; a rank 30% slower gives 0.2
_FEWEST_MEASURED = 3
_SAMPLED_EVERY = 0.1  # seconds
_SMALL = 256 << 10  # bytes, up to which a call's time is mostly latency
# A wait in these calls is not a transfer. In a send or a receive it may be a pipeline's bubble.
_WITHOUT_TRANSFER = ("barrier", "monitored_barrier", "send", "recv")


def late_rank(job: Job) -> Finding | None:
    """The ranks that wait much less than the others are those that they wait for."""
    is_inferred = infers_waits(job.timed)
    if len(job.timed) < 2 or not (is_inferred or all(one.pace.sees_calls for one in job.timed)):
        return None
    gaps = [(_gap(job.timed, _LATE), job.timed)]
    gaps += [(_gap(timed, _LATE_OF_LATE), timed) for timed in recent(job.timed)]
    widest = max(gap for gap, _ in gaps)
    if not widest:
        return None
    gap, timed = next(one for one in gaps if one[0] >= 0.8 * widest)
    middle = median_high(one.waiting for one in timed) - gap / 2
    late = [one for one in timed if one.waiting < middle]
    others = [one for one in timed if one.waiting >= middle]

    def explains(share: Callable[[Timed], float]) -> bool:
        return fmean(map(share, late)) - fmean(map(share, others)) > gap / 2

    if explains(lambda one: one.share("loader")):
        # A device that waits in a collective hides a loader that is nearly as slow.
        is_nearly_as_slow = mean_share(others, "fetching") > 0.75 * mean_share(late, "fetching")
        is_shared = is_nearly_as_slow or mean_share(others, "loader") > gap
        return None if is_shared else about_loader(job, late)
    if explains(lambda one: one.queued):
        return about_cpus(job, late)
    if explains(lambda one: one.share("gc")):
        return about_collector(job, late)
    since = None if is_inferred else _since(late[0], others[0], gap)
    # If all ranks wait for data longer than for this one, the loader is the thing to mend first.
    if (since is not None and since < SHORTEST) or mean_share(late, "loader") > gap:
        return None
    when = "since the first step" if since is None else f"for the last {duration(since)}"
    if not late[0].pace.has_device:
        return _slow_rank(late, others, gap, when) if explains(lambda one: one.working) else None
    if explains(lambda one: one.on_host):
        return None if is_on_all_hosts(late, timed) else _slow_rank(late, others, gap, when)
    # A device that idles much has time to spare, and the samples of its idling are less exact.
    if late[0].share("idle") < gap and explains(lambda one: one.on_device):
        return _slow_rank(late, others, gap, when, is_device=True)
    return None


def _gap(timed: Sequence[Timed], least: float) -> float:
    """By how much the lowest share of waiting is below the median. 0 if that may be chance."""
    usual, lowest = median_high(one.waiting for one in timed), min(one.waiting for one in timed)
    gap, window = usual - lowest, timed[0].window
    # How far two ranks' waits would differ by chance, if the late rank changed in every step.
    noise = 2 * fmean(one.window.noise for one in timed)
    if infers_waits(timed):  # from samples of the devices' idling
        idle = min(mean_share(timed, "idle"), 0.5)
        noise += 2 * window.seconds * _SAMPLED_EVERY * idle * (1 - idle)
    elif timed[0].pace.has_device:  # only some of its steps are measured
        measured = min(one.window.measured_steps for one in timed)
        if measured < _FEWEST_MEASURED:
            return 0.0
        noise *= max(window.steady_steps / max(measured, 1), 1.0)
    margin = 2.8 + math.sqrt(2 * math.log(len(timed)))
    if gap < max(least, margin * math.sqrt(noise) / window.seconds) or lowest > 0.6 * usual:
        return 0.0
    return gap


def _since(late: Timed, other: Timed, gap: float) -> float | None:
    """For how many seconds it has been late, judged by the waits it has caused. None if always."""
    pairs = zip(late.pace.windows[::-1], other.pace.windows[::-1], strict=False)
    caused = max(b.steady_waited - a.steady_waited for a, b in pairs)
    return None if caused / gap > 0.85 * late.pace.windows[-1].steady else caused / gap


def _slow_rank(
    late: Sequence[Timed], others: Sequence[Timed], gap: float, when: str, is_device: bool = False
) -> Finding:
    ranks, first, other = [one.rank for one in late], late[0], others[0]
    theirs = dict(other.pace.lines.get(OWN, ()))
    # Where it spends more time than they do, which need not be where it spends most.
    excess = {
        frame: share * first.on_host - theirs.get(frame, 0) * other.on_host
        for frame, share in first.pace.lines.get(OWN, ())
    }
    stack = [max(excess, key=excess.__getitem__)] if excess and not is_device else []
    evidence = (
        f"{who(ranks)} {verb(ranks, 'has', 'have')} been slower than the others {when}{at(stack)}"
    )
    call, sites = _waiting_call(others)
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
    return finding("slow-rank", evidence, fix, ranks, stack, [*details, *sites])


def uneven_steps(job: Job) -> Finding | None:
    timed = job.timed
    waiting = min(one.waiting for one in timed)
    swing = fmean(math.sqrt(t.window.noise * t.window.steps) / t.window.seconds for t in timed)
    # With more ranks each is the late one more rarely, and the others wait all the same.
    lost = min(waiting, swing * math.sqrt(min(len(timed), 16) / 2))
    if len(timed) > 1 and lost >= _UNEVEN and lost > 2 * max(t.queued for t in timed):
        is_host = fmean(one.on_host for one in timed) > lost / 2
        stack = commonest_line(timed, OWN) if is_host else ()
        call, sites = _waiting_call(timed)
        evidence = (
            f"the ranks wait for each other {waiting:.0%} of the time{call}, and the late one "
            "changes from step to step"
        )
        lines = [f"They work mostly in {stacks.place(stack)}."] if stack else []
        fix = "give the ranks equal work in each step, as by grouping samples of like length"
        ranks = [one.rank for one in timed]
        return finding("uneven-steps", evidence, fix, ranks, stack, [*lines, *sites], blames=False)
    return None


def _waiting_call(timed: Sequence[Timed]) -> tuple[str, list[Location]]:
    """A clause that names the call in which these ranks wait most, and its place."""
    waits: Counter[CallTime] = Counter()
    for one in timed:
        waits.update({CallTime(c.frame, c.kind, 0.0): c.waited for c in one.pace.calls if c.waited})
    for call, _ in waits.most_common(1):
        stack = [call.frame] if call.frame else []
        sites = wording.location([one.rank for one in timed], stack)
        return f" in {stacks.place(stack, call.kind)}", sites
    return "", []


def transfer_bound(job: Job) -> Finding | None:
    """The rank that waits least at a call has come last to it, so its wait is the transfer."""
    timed, window = job.timed, job.timed[0].window
    # A loop of collectives alone is a benchmark, whose time is meant to go there.
    if len(timed) < 2 or not (window.updates or window.reductions or window.batches):
        return None
    calls = [_least(call, timed) for call in timed[0].pace.calls]
    calls = [call for call in calls if call.kind not in _WITHOUT_TRANSFER]
    share = min(sum(c.waited for c in calls) / window.seconds, *(t.waiting for t in timed))
    if share < _TRANSFERS:
        return None
    call = max(calls, key=lambda call: call.waited)
    stack = [call.frame] if call.frame else []
    evidence = (
        f"the ranks spend {share:.0%} of the time in collectives although none is late, mostly in "
        f"{stacks.place(stack, call.kind)}"
    )
    size, per_step = call.size / max(call.calls, 1), call.calls / window.steps
    details = [
        f"A step makes {per_step:.3g} such calls of {_bytes(size)} each, and waits "
        f"{1000 * call.waited / window.steps:.0f} ms for them: {_bytes(call.size / call.waited)}/s."
    ]
    repeats = fmean(
        t.window.reductions / t.window.updates if t.window.updates else 0 for t in timed
    )
    if repeats > 1.7 and "reduce" in call.kind:
        details.append(f"Gradients are reduced {repeats:.0f} times for each step of the optimizer.")
        gain = 1 / (1 - min(call.waited / window.seconds, share) * (1 - 1 / repeats))
        fix = (
            "run all micro-batches but the last under no_sync() (under FSDP2, "
            f"set_requires_gradient_sync(False)). Steps can get up to {gain:.1f} times as fast"
        )
    elif size < _SMALL and per_step >= 4:
        fix = "such small calls cost mostly their latency, so join them, or make them less often"
    else:
        fix = (
            "compare that rate with the network's (NCCL_DEBUG=INFO names the transport in use); "
            "give each step more work, or send less, as with gradients in bfloat16"
        )
    ranks = [one.rank for one in timed]
    return finding("transfer-bound", evidence, fix, ranks, stack, details, blames=False)


def _least(call: CallTime, timed: Sequence[Timed]) -> CallTime:
    waits = (next((c.waited for c in one.pace.calls if c[:2] == call[:2]), 0.0) for one in timed)
    return call._replace(waited=min(waits))


def _bytes(size: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} GB"
