"""The rule for collectives that take long although no rank is late."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from ...findings.catalogue import Finding, Location
from .. import stacks
from ..hook.facts_pace import CallTime
from . import wording
from .job import Job
from .timed import Timed
from .wording import finding

_TRANSFERS = 0.25  # the share of the time from which that is worth a finding
_SMALL = 256 << 10  # bytes, up to which a call's time is mostly latency
_WITHOUT_TRANSFER = ("barrier", "monitored_barrier", "send", "recv")  # a pipeline's bubbles too


def waiting_call(timed: Sequence[Timed]) -> tuple[str, list[Location]]:
    """A clause that names the call in which these ranks wait most, and its place."""
    waits: Counter[CallTime] = Counter()
    for one in timed:
        waits.update({CallTime(c.frame, c.kind, 0.0): c.waited for c in one.pace.calls if c.waited})
    for call, _ in waits.most_common(1):
        stack = [call.frame] if call.frame else []
        sites = wording.location([one.rank for one in timed], stack)
        return f" in {stacks.place(stack, call.kind)}", sites
    return "", []


def transfer_bound(job: Job, timed: Sequence[Timed]) -> Finding | None:
    """The rank that waits least at a call has come last to it, so its wait is the transfer."""
    window = timed[0].window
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
    sites = wording.location([one.rank for one in timed], stack)
    return finding("transfer-bound", evidence, fix, (), stack, details, sites)


def _bytes(size: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} GB"
