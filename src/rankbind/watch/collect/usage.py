"""What the kernel's counters add to a rank's pace: waiting for a CPU, and the cgroup's quota."""

from __future__ import annotations

import time

from ...base import procfs
from ...base.records import Record
from ...machine.cgroup import Cgroups, throttling
from ..evidence import Pace
from . import tasks


class _Reading(Record):
    at: float
    queued: float
    periods: int
    throttled: int


class Usage:
    """From the first look on."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._quota, self._cgroup = Cgroups(pid=pid).quota() or (0.0, "")
        self._cpus = len(procfs.affinity(pid))
        self._first = self._last = self._read()

    def _read(self) -> _Reading:
        periods = throttling(self._cgroup) if self._cgroup else (0, 0)
        return _Reading(time.monotonic(), tasks.schedule(self._pid)[1], *periods)

    def look(self) -> None:
        reading = self._read()
        if reading.queued >= self._last.queued:  # else the process has just gone
            self._last = reading

    def describe(self, pace: Pace) -> Pace:
        spent = _Reading(*(b - a for a, b in zip(self._first, self._last, strict=True)))  # type: ignore[arg-type]
        return pace._replace(
            cpus=self._cpus,
            queued=round(spent.queued / max(spent.at, 0.4), 3),
            quota=self._quota,
            throttled=round(spent.throttled / max(spent.periods, 1), 3),
        )
