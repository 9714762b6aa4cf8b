"""The rules for ranks that wait for each other: for a late rank, or for the transfers."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean, median_high

from ...findings.catalogue import Finding, Location
from .. import stacks
from ..hook.facts_pace import OWN, CallTime
from ..time_split import infers_waits
from . import hardware, wording
from .host import about_collector, about_cpus
from .job import Job
from .loader import about_loader
from .timed import SHORTEST, Timed, commonest_line, is_on_all_hosts, mean_share, recent, the_rest
from .wording import at, duration, finding, verb, who

# Shares of the time from which a cause is worth a finding.
_UNEVEN, _TRANSFERS = 0.12, 0.25
_LATE, _LATE_OF_LATE = 0.12, 0.18  # in all steps, and in recent ones; 30% slower makes about 0.2
_FEWEST_MEASURED = 3
_SAMPLED_EVERY = 0.1  # seconds
_SMALL = 256 << 10  # bytes, up to which a call's time is mostly latency
_WITHOUT_TRANSFER = ("barrier", "monitored_barrier", "send", "recv")  # a pipeline's bubbles too


def late_rank(job: Job) -> Finding | None:
    """The ranks that wait much less than the others are those that they wait for."""
    whole, paces = job.timed, [one.pace for one in job.timed]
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
    others = the_rest(timed, late)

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
    # How far two ranks' waits would differ by chance, if the late rank changed in every step.
    noise = 2 * fmean(one.window.noise for one in timed)
    if infers_waits([one.pace for one in timed]):  # from samples of the devices' idling
        idle = min(mean_share(timed, "idle"), 0.5)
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
    return finding("slow-rank", evidence, fix, ranks, stack, details, sites)


def uneven_steps(job: Job) -> Finding | None:
    timed = job.timed
    waiting = min(one.waiting for one in timed)
    swing = fmean(math.sqrt(t.window.noise * t.window.steps) / t.window.seconds for t in timed)
    # With more ranks each is the late one more rarely, and the others wait all the same.
    lost = min(waiting, swing * math.sqrt(min(len(timed), 16) / 2))
    if len(timed) > 1 and lost >= _UNEVEN and lost > 2 * max(t.queued for t in timed):
        is_host = fmean(one.on_host for one in timed) > lost / 2
        stack = commonest_line(timed, OWN) if is_host else ()
        call, waits_at = _waiting_call(timed)
        evidence = (
            f"the ranks wait for each other {waiting:.0%} of the time{call}, and the late one "
            "changes from step to step"
        )
        details = [f"They work mostly in {stacks.place(stack)}."] if stack else []
        fix = "give the ranks equal work in each step, as by grouping samples of like length"
        ranks = [one.rank for one in timed]
        return finding("uneven-steps", evidence, fix, ranks, stack, details, waits_at, blames=False)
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
    if share >= _TRANSFERS:
        return _about_transfers(timed, max(calls, key=lambda call: call.waited), share)
    return None


def _least(call: CallTime, timed: Sequence[Timed]) -> CallTime:
    waits = (next((c.waited for c in one.pace.calls if c[:2] == call[:2]), 0.0) for one in timed)
    return call._replace(waited=min(waits))


def _about_transfers(timed: Sequence[Timed], call: CallTime, share: float) -> Finding:
    window, stack = timed[0].window, [call.frame] if call.frame else []
    evidence = (
        f"the ranks spend {share:.0%} of the time in collectives although none is late, mostly in "
        f"{stacks.place(stack, call.kind)}"
    )
    size, calls = call.size / max(call.calls, 1), call.calls / window.steps
    details = [
        f"A step makes {calls:.3g} such calls of {_bytes(size)} each, and waits "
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
    elif size < _SMALL and calls >= 4:
        fix = "such small calls cost mostly their latency, so join them, or make them less often"
    else:
        fix = (
            "compare that rate with the network's (NCCL_DEBUG=INFO names the transport in use); "
            "give each step more work, or send less, as with gradients in bfloat16"
        )
    ranks = [one.rank for one in timed]
    return finding("transfer-bound", evidence, fix, ranks, stack, details, blames=False)


def _bytes(size: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} GB"
