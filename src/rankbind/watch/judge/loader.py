"""The rule for ranks that wait for data. The evidence chooses the fix.

A gain is promised only where the measurements say what the steps would take after the fix.
"""

from __future__ import annotations

import math
import os
from collections import Counter

from ...base.hints import Record, Sequence
from ...base.text import count
from ...findings.catalogue import Finding
from ..evidence import WorkerUse
from ..hook.facts_loader import Line, Loader, LoaderUse
from ..time_split import Timed
from .job import Job
from .timed import above, commonest_line, mean_share, recent
from .wording import about, at

_LOADER = 0.15  # the share of the time spent waiting for data from which there is a finding
_RECENT_ENOUGH = 30.0  # a shorter window might only hold the start of an epoch
_LEAST_GAIN = 1.1
_MANY_READERS = 8  # workers a rank; storage that is slow with so many is not helped by more
_LOCAL_COPY = "copy the data to faster storage, such as the node's own disk"


class _Wait(Record):
    """The loader that the ranks wait for most. Shares are of all the time."""

    use: LoaderUse
    sees_workers: bool  # False if it has none, or if they have not been seen
    workers: WorkerUse  # has the default values unless `sees_workers`
    lost: float  # the share that this loader costs
    span: float  # the share that its epochs take; small for a validation loader
    rest: float  # the share that those epochs would take without it
    computing: float  # the share of the time to make a batch in which a CPU is wanted
    cpus: int
    cpus_used: float

    @property
    def computes(self) -> bool:
        return self.computing > 0.5

    def gain(self, span: float) -> float:
        """How much faster the job is if this loader's epochs take that share."""
        return 1 / (1 - self.span + max(span, self.rest))


class _Advice(Record):
    doing: str  # completes a sentence about "their loader"
    fix: str
    is_in_rank: bool = False  # the slow line is the rank's, although the loader has workers


def loader_bound(job: Job) -> Finding | None:
    for window in (job.timed, *recent(job.timed, _RECENT_ENOUGH)):
        if waiting := above(window, lambda one: one.share("loader"), _LOADER):
            return about_loader(job, waiting)
    return None


def crowded_workers(job: Job) -> Finding | None:
    """Workers whose threads crowd the CPUs also starve their rank, so this rule goes early."""
    waiting = above(job.timed, lambda one: one.share("loader"), _LOADER / 3)
    if waiting and _threads(_measure(waiting)):
        starved = max(one.share("loader") + one.queued for one in waiting)
        return about_loader(job, waiting) if starved >= _LOADER else None
    return None


def about_loader(job: Job, timed: Sequence[Timed]) -> Finding:
    wait = _measure(timed)
    rules = (_slow_starts, _no_workers, _idle_workers, _few_shards, _threads, _busy_workers)
    advice = next(filter(None, (rule(wait) for rule in rules)))
    in_workers = () if advice.is_in_rank else wait.workers.lines
    line = _commonest(in_workers or wait.use.lines)
    frame = (line.own if line else None) or (wait.use.site if line or wait.use.workers else None)
    stack = (frame,) if frame else commonest_line(timed, "loader")
    fix = advice.fix
    if line and line.is_collating and wait.computes and not advice.is_in_rank:
        fix = f"use a cheaper collate_fn, such as one that only stacks tensors. Otherwise, {fix}"
    what = f"wait for data {mean_share(timed, 'loader'):.0%} of the time"
    found = about("loader-bound", job, _fellow_sufferers(job, wait) or timed, what, fix, stack)
    owner = "Its" if len(found.ranks) == 1 else "Their"
    details = [f"{owner} loader{advice.doing}{at(stack)}.", *_context(wait, line)]
    return found._replace(details=tuple(details))


def _measure(timed: Sequence[Timed]) -> _Wait:
    """The rank that waits longest stands for the others."""
    rank = max(timed, key=lambda one: one.share("loader")).rank
    loader, resources = rank.loader or Loader(), rank.resources
    use = max(loader.uses, key=lambda one: one.waited, default=LoaderUse(0))
    workers = next((one for one in resources.worker_uses if one.loader == use.number), None)
    all_waits = sum(one.waited for one in loader.uses)
    lost = mean_share(timed, "loader") * (use.waited / all_waits if all_waits else 1)
    span = min(max(use.seconds / loader.seconds, lost), 1.0) if loader.seconds else 1.0
    rest = max(span - lost - span * mean_share(timed, "waited"), 0.02 * span)
    if workers:
        computing = workers.computing / max(1 - workers.queued, 0.05)
    else:
        fetching = sum(max(one.window.fetching, one.window.loader) for one in timed)
        computing = sum(one.window.loader_cpu for one in timed) / max(fetching, 1e-9)
        # It wanted a CPU for longer than it had one, if other processes were in its way.
        computing *= 1 + resources.queued / (min(resources.cpus_used, 1) or 1)
    cpus = max(min(resources.cpus, math.ceil(resources.quota or resources.cpus)), 1)
    is_seen, workers, computing = bool(workers), workers or WorkerUse(0), min(computing, 1.0)
    return _Wait(use, is_seen, workers, lost, span, rest, computing, cpus, resources.cpus_used)


def _fellow_sufferers(job: Job, wait: _Wait) -> list[Timed]:
    """All ranks, if their workers are all as slow, as on shared storage; else none.

    A rank that happens to be a batch ahead then waits for the others, and not for its loader.
    """
    alike = [
        one
        for one in job.timed
        for its in one.rank.resources.worker_uses
        if its.loader == wait.use.number and its.later_batch >= 0.7 * wait.workers.later_batch > 0
    ]
    return alike if len(alike) == len(job.timed) else []


def _commonest(lines: Sequence[Line]) -> Line | None:
    """The commonest line of the part that takes longer: the dataset, or the collate_fn."""
    parts: Counter[bool] = Counter()
    for line in lines:
        parts[line.is_collating] += round(line.samples)
    return max(lines, key=lambda line: (parts[line.is_collating], line.samples), default=None)


def _context(wait: _Wait, line: Line | None) -> list[str]:
    details = []
    if line and (line.is_collating or line.library):
        part = "collate_fn, not the dataset" if line.is_collating else "dataset"
        if frame := line.library:
            package = frame.file.rpartition("-packages/")[2].partition("/")[0]
            part += f": {frame.function} in {package} ({os.path.basename(frame.file)})"
        details.append(f"The time goes into the {part}.")
    if wait.span < 0.8 and wait.use.site:
        details.append(
            f"This is the loader that is iterated{at([wait.use.site]).removeprefix(',')}. "
            f"Its epochs take {wait.span:.0%} of the time."
        )
    return details


def _promise(gain: float, condition: str = "") -> str:
    return f". Steps can get up to {gain:.1f} times as fast{condition}" * (gain >= _LEAST_GAIN)


def _its_workers(wait: _Wait, doing: str) -> str:
    return f"'s workers ({wait.use.workers} a rank) {doing}"


# The rules for the fix. The first that applies decides.


def _slow_starts(wait: _Wait) -> _Advice | None:
    use, workers = wait.use, wait.workers
    if not use.starts or use.waited_at_starts <= use.waited / 2:
        return None
    each = use.waited_at_starts / use.starts
    doing = f" takes {each:.1f} s to start each epoch of {use.epoch_length} batches"
    if not use.workers:
        if use.batches < 3 * use.starts:
            return None  # most batches are first ones, so they are simply slow
        return _Advice(doing, "do that work once, before the first epoch, or make epochs longer")
    # An epoch's first batch cannot be made ahead of time, even by workers that stay.
    unavoidable = workers.later_batch or workers.first_batch
    saved = wait.lost * use.waited_at_starts / use.waited * max(1 - unavoidable / each, 0.0)
    if use.is_persistent or unavoidable > each / 2:
        fix = (
            "make epochs longer, as with a sampler that repeats the data, or make a batch cheaper. "
            "No worker loads ahead across the end of an epoch"
        )
        return _Advice(doing, fix)
    fix = "set persistent_workers=True, and use the same DataLoader in every epoch"
    promise = _promise(wait.gain(wait.span - saved)) if wait.sees_workers else ""
    return _Advice(f"{doing}, with new workers", f"{fix}. More workers would not help{promise}")


def _no_workers(wait: _Wait) -> _Advice | None:
    if wait.use.workers:
        return None
    doing = f" has no workers, and {'computes' if wait.computes else 'waits for I/O'}"
    # Without workers the device may hide a part of the fetch, which a worker has to do too.
    host_share = wait.use.waited / wait.use.seconds * wait.span if wait.use.seconds else 0.0
    return _Advice(doing, _more_workers(wait, work=max(wait.lost, host_share)))


def _idle_workers(wait: _Wait) -> _Advice | None:
    use, workers = wait.use, wait.workers
    if not wait.sees_workers:
        doing = _its_workers(wait, "have not been seen")
        return _Advice(doing, "time the dataset's __getitem__ and the collate_fn")
    between_batches = workers.later_batch / max(use.workers * workers.active, 1)
    waited = (use.waited - use.waited_at_starts) / max(use.batches, 1)
    if not workers.later_batch or between_batches > waited / 2:
        return None
    fix = (
        "more workers would not help. Make the sampler cheaper, or have the collate_fn return a "
        "few large tensors, as many small objects are slow to pass from a worker to its rank"
    )
    return _Advice("'s workers mostly idle, and the rank itself is slow to get a batch", fix, True)


def _few_shards(wait: _Wait) -> _Advice | None:
    use = wait.use
    active = max(round(use.workers * wait.workers.active), 1)
    has_no_more = use.shards and use.shards <= use.workers
    if not use.is_stream or (active >= use.workers and not has_no_more):
        return None
    doing = f" reads a stream that gives data to {active} of its {count(use.workers, 'worker')}"
    best, gain = _best_workers(wait, work=active * wait.span)
    best = max(best, active + 1)
    workers = f", with num_workers at {best}" if best > use.workers else ""
    fix = (
        f"split the data into at least {best} shards a rank{workers}. "
        f"More workers alone would not help{_promise(gain, _condition(wait))}"
    )
    return _Advice(doing, fix)


def _threads(wait: _Wait) -> _Advice | None:
    workers = wait.workers
    if workers.threads < 2 or workers.queued < 0.2:
        return None
    if workers.threads * wait.use.workers <= wait.cpus or not wait.computes:
        return None
    doing = f"run {workers.threads} threads each on the rank's {count(wait.cpus, 'CPU')}"
    fix = (
        "give each worker one thread, with threadpoolctl.threadpool_limits(1) or "
        "cv2.setNumThreads(0) in the worker_init_fn. More workers would not help"
    )
    return _Advice(_its_workers(wait, doing), fix)


def _busy_workers(wait: _Wait) -> _Advice:
    workers, present = wait.workers, wait.use.workers
    fix = _more_workers(wait, work=present * wait.span)
    if wait.computes:
        doing = "queue for a CPU" if workers.queued > 0.3 else "compute"
    elif workers.at_lock > 0.25:
        doing = "wait for I/O behind a lock"
        fix = f"more workers would only queue at that lock. Avoid the lock, or {_LOCAL_COPY}"
    else:
        doing = "wait for the file system" if workers.at_disk > 0.5 else "wait for I/O"
        if present >= (_MANY_READERS // 2 if workers.at_disk > 0.5 else _MANY_READERS):
            fix = f"{_LOCAL_COPY}. More workers are unlikely to help"
    return _Advice(_its_workers(wait, doing), fix)


# How many workers.


def _whole(workers: float) -> int:
    """Rounds up, but not for a rounding error."""
    return math.ceil(workers - 1e-6)


def _best_workers(wait: _Wait, work: float) -> tuple[int, float]:
    """The best number, and its gain. One worker alone would need the share `work` of the time."""
    present, queued, computes = wait.use.workers, wait.workers.queued, wait.computes
    if computes and queued > 0.3:
        return present, 1.0
    # One CPU is left to the rank, unless that would leave no room for another worker.
    room = wait.cpus - 1 if wait.cpus - 1 > present else wait.cpus
    best = min(_whole(work / wait.rest), room if computes else max(4 * wait.cpus, _MANY_READERS))
    # Faster steps need that much more CPU time, and the rank's own threads may leave little.
    # What OpenMP's threads burn while they wait for the loader is not needed.
    cpu_work = work * wait.computing * (1 - queued)
    needed = min(wait.cpus_used * wait.span, cpu_work + wait.rest * wait.cpus) if computes else 0
    return best, wait.gain(max(work / max(best, 1), needed / wait.cpus))


def _condition(wait: _Wait) -> str:
    """One run cannot show whether the storage would serve more readers as fast."""
    return "" if wait.computes else ", if the storage keeps up"


def _more_workers(wait: _Wait, work: float) -> str:
    use = wait.use
    best, gain = _best_workers(wait, work)
    if use.is_stream and best > (use.shards or 1):
        if use.workers < (use.shards or 1):  # more would get no data, or the same data again
            best = use.shards or 1
            gain = min(gain, wait.gain(work / best))
            return f"raise num_workers to {best}{_promise(gain)}. More need more shards of data"
        if best > use.workers:
            return (
                f"raise num_workers to {best}, and see that each worker reads only its own part "
                "of the stream (torch.utils.data.get_worker_info)"
            )
    if best > use.workers and gain >= _LEAST_GAIN:
        # A single worker asks no more of the storage than the rank does now.
        condition = _condition(wait) if best > 1 else ""
        otherwise = f". If it does not, {_LOCAL_COPY}" if condition and use.workers else ""
        return f"raise num_workers to {best}{_promise(gain, condition)}{otherwise}"
    if wait.computes:
        enough = max(_whole(work * (1 - wait.workers.queued) / wait.rest), 1)
        wanted = max(enough, wait.cpus) + 1
        return (
            f"more workers would not help on {count(wait.cpus, 'CPU')} a rank: ask for {wanted} "
            f"(--cpus-per-task={wanted}) and set num_workers to {enough}, or make that line cheaper"
        )
    return _LOCAL_COPY
