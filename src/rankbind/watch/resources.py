"""What the kernel's counters say of a rank and its loader workers."""

from __future__ import annotations

from ..base.records import Record
from .hook.frames import Frame


class Resources(Record):
    cpus: int = 0
    cpus_used: float = 0.0  # on average, with its workers; 0 if not known yet
    peak_memory: int = 0  # bytes, with its workers
    queued: float = 0.0  # the share of time for which the main thread waited for a CPU
    quota: float = 0.0  # the cgroup's, in CPUs
    throttled: float = 0.0  # the share of the quota's periods in which it ran out
    workers: int = 0
    workers_running: float = 0.0  # the share of their loading in which they wanted a CPU
    workers_queued: float = 0.0  # the share of that in which they got none
    worker_lines: tuple[tuple[Frame, float], ...] = ()  # the commonest, with their shares
