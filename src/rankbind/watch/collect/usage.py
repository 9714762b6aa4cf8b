"""What the kernel's counters add to a rank's pace: its CPUs, its quota and its memory."""

from __future__ import annotations

import os
import time

from ...base import files, procfs
from ...base.records import Record
from ...machine.cgroup import Cgroups, throttling
from ..resources import Resources
from . import tasks

_LONGEST_SURVEY = 0.02  # seconds, after which no further worker's memory is read
_REST = 200  # times a survey's own duration, before the next
_SHORTEST_REST = 0.9


class _Reading(Record):
    at: float
    queued: float
    periods: int
    throttled: int


def _bytes(path: str, field: str) -> int:
    return int(files.table(files.read(path)).get(field, "0 kB").split()[0]) << 10


class _Family:
    """What a rank uses together with its workers and other children."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self.cpus_used, self.peak_memory = 0.0, 0
        self._first: tuple[float, float] | None = None  # a time, and the CPU seconds by then
        self._memory: dict[int, int] = {}  # by child, the one read longest ago first
        self._due = 0.0

    def survey(self) -> None:
        now, before = time.monotonic(), time.thread_time()
        if now < self._due:
            return
        children = tasks.descendants(self._pid)
        # With those of the children that each has reaped, as workers come and go.
        ticks = sum(int(n) for pid in (self._pid, *children) for n in procfs.stat(pid)[11:15])
        # A worker shares most pages with its rank. Only Pss allows for that, and it is slow.
        self._memory = dict.fromkeys(set(children) - self._memory.keys(), 0) | {
            pid: size for pid, size in self._memory.items() if pid in children
        }
        for pid in list(self._memory):
            del self._memory[pid]
            self._memory[pid] = _bytes(f"/proc/{pid}/smaps_rollup", "Pss")
            if time.thread_time() - before > _LONGEST_SURVEY:
                break
        if own := _bytes(f"/proc/{self._pid}/status", "VmHWM"):  # else it has just gone
            self.peak_memory = max(self.peak_memory, own + sum(self._memory.values()))
            seconds = ticks / os.sysconf("SC_CLK_TCK")
            if self._first:
                self.cpus_used = max((seconds - self._first[1]) / (now - self._first[0]), 0.01)
            self._first = self._first or (now, seconds)
        self._due = now + max(_REST * (time.thread_time() - before), _SHORTEST_REST)


class Usage:
    """From the first look on."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._quota, self._cgroup = Cgroups(pid=pid).quota() or (0.0, "")
        self._cpus = len(procfs.affinity(pid))
        self._first = self._last = self._read()
        self._family = _Family(pid)

    def _read(self) -> _Reading:
        periods = throttling(self._cgroup) if self._cgroup else (0, 0)
        return _Reading(time.monotonic(), tasks.schedule(self._pid)[1], *periods)

    def look(self) -> None:
        self._family.survey()
        reading = self._read()
        if reading.queued >= self._last.queued:  # else the process has just gone
            self._last = reading

    def describe(self) -> Resources:
        spent = _Reading(*(b - a for a, b in zip(self._first, self._last, strict=True)))  # type: ignore[arg-type]
        return Resources(
            cpus=self._cpus,
            cpus_used=round(self._family.cpus_used, 2),
            peak_memory=self._family.peak_memory,
            queued=round(spent.queued / max(spent.at, 0.4), 3),
            quota=self._quota,
            throttled=round(spent.throttled / max(spent.periods, 1), 3),
        )
