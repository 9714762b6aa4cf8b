"""Rules for a job that gets on, but slowly. Each follows a wait to its cause."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean, median, median_high

from ...base.records import Record
from ...base.text import count
from ...findings.catalogue import Finding
from .. import stacks
from ..evidence import Evidence, Frame, Pace, Window
from . import wording
from .job import Job
from .wording import at, finding, verb, who

_FEWEST_STEPS, _FEWEST_COLLECTIONS = 10, 3
_SHORTEST = 3.0  # seconds of steps
_RECENT_ENOUGH = 30.0  # a shorter window might only hold the start of an epoch
# Shares of the time from which a cause is worth a finding.
_LOADER, _QUEUED, _THROTTLED, _GC, _PAUSED, _UNEVEN = 0.15, 0.2, 0.25, 0.1, 0.15, 0.12
_LATE, _LATE_OF_LATE = 0.12, 0.18  # a rank that is 30% slower makes about 0.2
_LEAST_GAIN = 1.05
_SAMPLED_EVERY = 0.33  # seconds


class _Timed(Record):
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


def _windows(job: Job, shortest: float = 0.0) -> list[list[_Timed]]:
    """The ranks that make steps, over all steps and then over ever more recent ones."""
    paced = [(rank, rank.pace) for rank in job.ranks if rank.pace]
    paced = [(rank, pace) for rank, pace in paced if pace.windows[-1].steps >= _FEWEST_STEPS]
    if not paced or min(pace.windows[-1].seconds for _, pace in paced) < _SHORTEST:
        return []
    recent = range(min(len(pace.windows) for _, pace in paced) - 2, -1, -1)
    found = [[_Timed(rank, pace, pace.windows[n]) for rank, pace in paced] for n in (-1, *recent)]
    return found[:1] + [
        timed
        for timed in found[1:]
        if timed[0].window.seconds >= shortest and timed[0].window.steps >= _FEWEST_STEPS
    ]


def _line(timed: Sequence[_Timed], kind: str) -> tuple[Frame, ...]:
    """The commonest for that kind of time, as a stack."""
    shares: Counter[Frame] = Counter()
    for one in timed:
        shares.update(dict(one.pace.lines.get(kind, ())))
    return tuple(frame for frame, _ in shares.most_common(1))


def _about(
    code: str, job: Job, timed: Sequence[_Timed], what: str, fix: str, stack: Sequence[Frame] = ()
) -> Finding:
    """`what` begins with a verb in the plural. Nobody is to blame for what all ranks suffer."""
    ranks = [one.rank for one in timed]
    if len(ranks) > job.size / 2:
        return finding(
            code, f"the ranks {what}", fix, (), stack, sites=wording.location(ranks, stack)
        )
    action, _, rest = what.partition(" ")
    return finding(code, f"{who(ranks)} {action}{verb(ranks, 's', '')} {rest}", fix, ranks, stack)


def _above(timed: Sequence[_Timed], share: Callable[[_Timed], float], least: float) -> list[_Timed]:
    """Those that suffer about as much as the worst, if that is enough to matter."""
    worst = max(map(share, timed), default=0.0)
    return [one for one in timed if share(one) >= worst / 2] if worst >= least else []


def late_rank(job: Job) -> Finding | None:
    """The ranks that wait much less than the others are those that they wait for."""
    windows = [timed for timed in _windows(job) if len(timed) > 1]
    found = [
        (gap, late, timed)
        for timed in windows
        for gap, late in [_lateness(timed, _LATE if timed is windows[0] else _LATE_OF_LATE)]
        if late
    ]
    if not found:
        return None
    widest = max(gap for gap, _, _ in found)
    gap, late, timed = next(one for one in found if one[0] >= 0.8 * widest)
    numbers = {one.rank.rank for one in late}
    others = [one for one in timed if one.rank.rank not in numbers]

    def explains(share: Callable[[_Timed], float]) -> bool:
        return fmean(map(share, late)) - fmean(map(share, others)) > gap / 2

    if explains(lambda one: one.share("loader")):
        return _loader_bound(job, late)
    if explains(lambda one: one.pace.queued):
        return _cpu_starved(job, late)
    if explains(lambda one: one.share("gc")):
        return _collector(job, late)
    since = _since(late[0], others[0], gap)
    if explains(lambda one: one.working) and (since is None or since >= _SHORTEST):
        return _slow_rank(late, others, gap, since)
    return None


def _lateness(timed: Sequence[_Timed], least: float) -> tuple[float, list[_Timed]]:
    usual, lowest = median_high(one.waiting for one in timed), min(one.waiting for one in timed)
    gap, window = usual - lowest, timed[0].window
    # How far two ranks' waits would differ by chance, were the late one always another.
    noise = 2 * fmean(one.window.noise for one in timed)
    noise += window.seconds * _SAMPLED_EVERY / 4 if any(t.window.pending for t in timed) else 0
    margin = 2.8 + math.sqrt(2 * math.log(len(timed)))
    if gap < max(least, margin * math.sqrt(noise) / window.seconds) or lowest > 0.6 * usual:
        return 0.0, []
    return gap, [one for one in timed if one.waiting < usual - gap / 2]


def _since(late: _Timed, other: _Timed, gap: float) -> float | None:
    """For how many seconds it has been late, by all the waiting it has caused. None for always."""
    pairs = zip(late.pace.windows[::-1], other.pace.windows[::-1], strict=False)
    caused = max(b.steady_waited + b.pending - a.steady_waited - a.pending for a, b in pairs)
    return None if caused / gap > 0.85 * late.pace.windows[-1].seconds else caused / gap


def _slow_rank(
    late: Sequence[_Timed], others: Sequence[_Timed], gap: float, since: float | None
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
    if throttled := first.rank.throttled_devices:
        details.append(f"The GPU {throttled[0]} on its host is slowed by heat or by its hardware.")
        fix = wording.exclude(ranks[0].host)
    return finding("slow-rank", evidence, fix, ranks, stack, details)


def throttled_device(job: Job) -> Finding | None:
    """Under NCCL a slow GPU's rank seems to wait like all others, so only NVML can tell."""
    for timed in _windows(job)[:1]:
        hot = [one.rank for one in timed if one.rank.throttled_devices]
        if 0 < len(hot) < len(timed) and all(one.share("pending") >= _LATE for one in timed):
            first = hot[0]
            evidence = (
                f"the GPU {first.throttled_devices[0]} on {first.host} is slowed by heat or by its "
                "hardware, and all ranks keep to its pace"
            )
            users = [rank for rank in hot if rank.host == first.host]
            users = [rank for rank in users if rank.throttled_devices == first.throttled_devices]
            named = users if len(users) == 1 else []  # under an agent it may be any rank's
            found = finding("slow-rank", evidence, wording.exclude(first.host), named)
            return found._replace(hosts=(first.host,))
    return None


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def cpu_starved(job: Job) -> Finding | None:
    for timed in _windows(job)[:1]:
        throttled = [one for one in timed if one.pace.throttled >= _THROTTLED]
        queued = _above(timed, lambda one: one.pace.queued, _QUEUED)
        # A rank also queues behind its own workers, which is the loader's cost.
        if throttled or any(one.pace.queued > one.share("loader") for one in queued):
            return _cpu_starved(job, throttled or queued)
    return None


def _cpu_starved(job: Job, timed: Sequence[_Timed]) -> Finding:
    pace = max((one.pace for one in timed), key=lambda pace: (pace.throttled, pace.queued))
    stack = _line(timed, "own")
    wanted = max(math.ceil(pace.cpus / max(1 - pace.queued, 0.2)), pace.workers + 1)
    if pace.throttled >= _THROTTLED:
        what = (
            f"run out of the cgroup's quota of {pace.quota:g} CPUs in {pace.throttled:.0%} of its "
            "periods"
        )
        needed = math.ceil(max(pace.quota / max(1 - pace.queued, 0.2), pace.quota + 0.1))
        fix = f"raise the CPU limit to {needed} or more, or use fewer threads and workers"
    else:
        what = f"queue for a CPU {pace.queued:.0%} of the time, with {count(pace.cpus, 'CPU')} each"
        fix = (
            f"ask for {count(wanted, 'CPU')} a rank (--cpus-per-task={wanted}) that no other "
            "process uses, or use fewer threads and workers"
        )
    return _about("cpu-starved", job, timed, what + at(stack), fix, stack)


def loader_bound(job: Job) -> Finding | None:
    for timed in _windows(job, _RECENT_ENOUGH):
        if waiting := _above(timed, lambda one: one.share("loader"), _LOADER):
            return _loader_bound(job, waiting)
    return None


def _loader_bound(job: Job, timed: Sequence[_Timed]) -> Finding:
    share = fmean(one.share("loader") for one in timed)
    pace, stack = timed[0].pace, _line(timed, "loader")
    workers, cpus = pace.workers, max(pace.cpus, 1)
    if workers:
        computes = fmean(one.pace.workers_running for one in timed) > 0.5
        is_queued = computes and fmean(one.pace.workers_queued for one in timed) > 0.3
        doing = "queue for a CPU" if is_queued else "compute" if computes else "wait for I/O"
        cause = f"Its loader's workers ({workers} a rank) {doing}"
    else:
        computes = sum(t.window.loader_cpu for t in timed) > sum(t.window.loader for t in timed) / 2
        cause = f"Its loader has no workers, and {'computes' if computes else 'waits for I/O'}"
    # One worker would need this share of a present step to make a batch.
    work = workers or share
    rest = max(1 - share - fmean(one.share("waited") for one in timed), 0.02)
    enough = math.ceil(work / rest)
    best = min(enough, cpus - 1 if computes else max(4 * cpus, 8))
    # Faster steps need that much more CPU time, and the rank's own threads may leave little.
    # What OpenMP's threads burn while they wait for the loader is not needed.
    needed = min(pace.cpus_used, work + rest * cpus) if computes else 0
    gain = 1 / max(rest, work / max(best, 1), needed / cpus)
    if best > workers and (gain >= _LEAST_GAIN or not computes):
        fix = f"raise num_workers to {best}. Steps can get up to {gain:.1f} times as fast"
    elif computes:
        wanted = max(enough, cpus) + 1
        fix = (
            f"more workers would not help on {count(cpus, 'CPU')} a rank: ask for {wanted} "
            f"(--cpus-per-task={wanted}) and set num_workers to {enough}, or make that line "
            "cheaper"
        )
    else:
        fix = "keep the data on faster storage, such as the node's own disk"
    found = _about("loader-bound", job, timed, f"wait for data {share:.0%} of the time", fix, stack)
    cause = cause if len(found.ranks) == 1 else cause.replace("Its", "Their", 1)
    return found._replace(details=(f"{cause}{at(stack)}.",))


def long_pauses(job: Job) -> Finding | None:
    for timed in _windows(job)[:1]:
        repeated = [one for one in timed if one.window.pauses > 1]
        paused = _above(repeated, lambda one: one.share("paused"), _PAUSED)
        # Compiling makes much garbage, but only at first, and in a few steps.
        lasting = [one for one in timed if one.pace.windows[-2:][0].gc > one.window.gc / 10]
        lasting = [one for one in lasting if one.window.gc_steps >= _FEWEST_COLLECTIONS]
        collecting = _above(lasting, lambda one: one.share("gc"), _GC)
        if collecting and not (paused and paused[0].window.paused > collecting[0].window.gc):
            return _collector(job, collecting)
        if paused:
            share, stack = fmean(one.share("paused") for one in paused), _line(paused, "paused")
            length = median(one.window.paused / one.window.pauses for one in paused)
            what = f"lose {share:.0%} of the time in pauses of {length:.1f} s{at(stack)}"
            fix = "do that less often, or in the background, as with an asynchronous checkpoint"
            return _about("long-pauses", job, paused, what, fix, stack)
    return None


def _collector(job: Job, timed: Sequence[_Timed]) -> Finding:
    share, stack = fmean(one.share("gc") for one in timed), _line(timed, "gc")
    what = f"lose {share:.0%} of the time to Python's garbage collector{at(stack)}"
    fix = "call gc.freeze() after the set-up, and collect rarely, on all ranks in the same step"
    return _about("long-pauses", job, timed, what, fix, stack)


def uneven_steps(job: Job) -> Finding | None:
    for timed in _windows(job)[:1]:
        waiting = min(one.waiting for one in timed)
        swing = fmean(math.sqrt(t.window.noise * t.window.steps) / t.window.seconds for t in timed)
        # With more ranks each is the late one more rarely, and the others wait all the same.
        lost = min(waiting, swing * math.sqrt(min(len(timed), 16) / 2))
        if len(timed) > 1 and lost >= _UNEVEN and lost > 2 * max(t.pace.queued for t in timed):
            stack = _line(timed, "own")
            evidence = (
                f"the ranks wait for each other {waiting:.0%} of the time, and the late one "
                "changes from step to step"
            )
            details = [f"They work mostly in {stacks.place(stack)}."] if stack else []
            fix = "give the ranks equal work in each step, as by grouping samples of like length"
            sites = wording.location([one.rank for one in timed], stack)
            return finding("uneven-steps", evidence, fix, (), stack, details, sites)
    return None
