"""What a job has used, and what to request from the scheduler next time. Pure."""

from __future__ import annotations

import math
import re
from collections import Counter

from ...base.text import count
from ...watch import record as records
from ...watch.record import JobRecord, totals
from . import wording

_MARGIN = 1.25  # on what was used
# With these findings the CPUs that the ranks have used say nothing of how many they need.
_SHORT_OF_CPUS = ("loader-bound", "cpu-starved", "slow-rank", "host-bound")
_FEWEST_CORES = 2  # `run` warns about a rank with one core


def advice(record: JobRecord) -> str:
    """Each helper returns a sentence on what was used, and a phrase on what to request."""
    pairs = [_cpus(record), _memory(record), _gpus(record), _time(record)]
    sentences = [used for used, _ in pairs if used]
    requests = [request for _, request in pairs if request]
    # A job that was cut short may not have reached its peak, and a kill may have been for memory.
    is_typical = record.end in (records.FINISHED, records.TIME_LIMIT, records.REQUEUED)
    was_killed = any(found.code == "rank-killed" for found in record.findings)
    if requests and is_typical and not was_killed and not wording.failed_job_step(record):
        listed = " and ".join(filter(None, [", ".join(requests[:-1]), requests[-1]]))
        sentences.append(f"Next time, request {listed}.")
    return " ".join(sentences)


def _cpus(record: JobRecord) -> tuple[str, str]:
    fixes = " ".join(found.fix for found in record.findings)
    if asked := re.findall(r"--cpus-per-task=(\d{1,6})", fixes):
        return "", f"{count(max(map(int, asked)), 'CPU')} a rank"
    busiest = max(record.ranks, key=lambda row: row.cpus_used or 0, default=None)
    if not (busiest and busiest.cpus_used and busiest.cpus):
        return "", ""
    if any(found.code in _SHORT_OF_CPUS for found in record.findings):
        return "", ""
    # A record of 0.3.0 does not say how many CPUs a core has.
    per_core = max(record.allocation.cpus_per_core, 1) if record.allocation else 2
    workers = record.setup.workers if record.setup else 0
    needed = max(busiest.cpus_used * _MARGIN, workers + 1, _FEWEST_CORES * per_core)
    enough = math.ceil(needed / per_core) * per_core
    used = f"The busiest rank used {busiest.cpus_used:.2f} of its {count(busiest.cpus, 'CPU')}."
    return used, f"{count(enough, 'CPU')} a rank" if enough < busiest.cpus else ""


def _size(size: float) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"


def _memory(record: JobRecord) -> tuple[str, str]:
    by_host: Counter[str] = Counter()
    for row in record.ranks:
        by_host[row.host] += row.peak_memory or 0
    ranks, kernel = max(by_host.values(), default=0), record.node_peak_memory or 0
    if not (ranks or kernel):
        return "", ""
    used = f"Memory peaked at {_size(max(ranks, kernel))} a node."
    # The kernel's peak includes cached files, which fill any limit, so it gets no margin then.
    enough = max(ranks, kernel) * _MARGIN
    if ranks and kernel > 2 * ranks:
        used = f"{used[:-1]}, with cached files; the ranks themselves held {_size(ranks)}."
        enough = kernel
    is_whole = kernel or all(row.peak_memory for row in record.ranks)
    if not is_whole or any(found.code == "memory-growth" for found in record.findings):
        return used, ""
    return used, f"{math.ceil(enough / 2**30)} GiB a node"


def _gpus(record: JobRecord) -> tuple[str, str]:
    setup = record.setup
    if not setup or setup.gpus_used is None or setup.gpus_used >= setup.gpus_held:
        return "", ""
    if not any(attempt.training for attempt in record.attempts):
        return "", ""  # it may have ended before it came to use them
    unused = setup.gpus_held - setup.gpus_used
    used = f"The ranks never used {unused} of the job's {count(setup.gpus_held, 'GPU')}."
    most = setup.most_gpus_used
    return used, f"{count(most, 'GPU')} a node" if most else "no GPU"


def _time(record: JobRecord) -> tuple[str, str]:
    """Only a scheduler asks for a time."""
    limit = record.allocation and record.allocation.time_limit
    if not record.job or not record.attempts or record.end == records.REQUEUED:
        return "", ""
    if record.end == records.TIME_LIMIT:
        return "", f"more time than {wording.duration(limit)}" if limit else "more time"
    seconds = (totals.of_job(record).seconds + wording.lead_in(record)) * _MARGIN
    unit = 1 if seconds < 600 else 5 if seconds < 7200 else 30  # minutes
    minutes = max(math.ceil(seconds / 60 / unit) * unit, 2)
    time = f"{minutes // 60}:{minutes % 60:02}:00"
    return "", f"--time={time}{' to do it in one run' if record.requeues else ''}"
