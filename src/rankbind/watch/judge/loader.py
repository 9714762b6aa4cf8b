"""The rule for ranks that wait for data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean

from ...base.text import count
from ...findings.catalogue import Finding
from .job import Job
from .timed import Timed, about, above, commonest_line, windows
from .wording import at

_LOADER = 0.15  # the share of the time from which that is worth a finding
_RECENT_ENOUGH = 30.0  # a shorter window might only hold the start of an epoch
_LEAST_GAIN = 1.05


def loader_bound(job: Job) -> Finding | None:
    for timed in windows(job, _RECENT_ENOUGH):
        if waiting := above(timed, lambda one: one.share("loader"), _LOADER):
            return about_loader(job, waiting)
    return None


def about_loader(job: Job, timed: Sequence[Timed]) -> Finding:
    share = fmean(one.share("loader") for one in timed)
    pace = timed[0].rank.resources
    stack = tuple(frame for frame, _ in pace.worker_lines[:1]) or commonest_line(timed, "loader")
    workers, cpus = pace.workers, max(pace.cpus, 1)
    if workers:
        computes = fmean(one.rank.resources.workers_running for one in timed) > 0.5
        is_queued = computes and fmean(one.rank.resources.workers_queued for one in timed) > 0.3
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
    found = about("loader-bound", job, timed, f"wait for data {share:.0%} of the time", fix, stack)
    cause = cause if len(found.ranks) == 1 else cause.replace("Its", "Their", 1)
    return found._replace(details=(f"{cause}{at(stack)}.",))
