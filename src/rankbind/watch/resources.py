"""What the kernel's counters say of a rank and its loader workers."""

from __future__ import annotations

from ..base.records import Record
from .hook.facts_loader import Line
from .hook.growth import Growth


class WorkerUse(Record):
    """What the recent workers of one DataLoader have done. Shares are of their time loading."""

    loader: int  # the `number` of that loader's `LoaderUse`
    active: float = 1.0  # the share of the workers that had any data to load
    first_batch: float = 0.0  # seconds that a worker took for its first batch
    later_batch: float = 0.0  # the same for each later one; 0 if no worker made a second
    computing: float = 0.0  # the share in which a worker's main thread was on a CPU
    queued: float = 0.0  # the share of the time that it wanted a CPU in which it got none
    at_lock: float = 0.0  # the share in which it waited for a lock
    at_disk: float = 0.0  # the share in which it waited for a disk or a network file system
    threads: int = 1  # that compute in one worker
    lines: tuple[Line, ...] = ()  # the commonest first


class Resources(Record):
    cpus: int = 0
    cpus_used: float = 0.0  # on average, with its workers; 0 if not known yet
    peak_memory: int = 0  # bytes, with its workers, from the kernel's high-water marks
    # Bytes that the job's cgroup on this host has held at most, cached files included.
    # 0 where the job has no cgroup of its own.
    job_peak_memory: int = 0
    memory: Growth = Growth()  # with its workers, and without cached files
    worker_memory: int = 0  # bytes by which the workers' part of that has grown
    queued: float = 0.0  # the share of time for which the main thread waited for a CPU
    quota: float = 0.0  # the cgroup's, in CPUs
    throttled: float = 0.0  # the share of the quota's periods in which it ran out
    workers: int = 0  # of the loader that has given the most batches
    worker_uses: tuple[WorkerUse, ...] = ()
