"""The rule for ranks that have too few CPUs."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...base.text import count
from ...findings.catalogue import Finding
from .job import Job
from .timed import Timed, about, above, commonest_line
from .wording import at

# Shares of the time from which that is worth a finding.
_QUEUED, _THROTTLED, _IDLE = 0.2, 0.25, 0.15


def cpu_starved(job: Job, ranks: Sequence[Timed]) -> Finding | None:
    # A host that is short of CPUs costs nothing as long as it keeps its device busy.
    timed = [t for t in ranks if not t.pace.has_device or t.share("idle") >= _IDLE]
    throttled = [one for one in timed if one.rank.resources.throttled >= _THROTTLED]
    queued = above(timed, lambda one: one.queued, _QUEUED)
    # A rank also queues behind its own workers, which is the loader's cost.
    if throttled or any(one.rank.resources.queued > one.share("loader") for one in queued):
        return about_cpus(job, throttled or queued)
    return None


def about_cpus(job: Job, timed: Sequence[Timed]) -> Finding:
    pace = max(
        (one.rank.resources for one in timed), key=lambda pace: (pace.throttled, pace.queued)
    )
    stack = commonest_line(timed, "own")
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
    return about("cpu-starved", job, timed, what + at(stack), fix, stack)
