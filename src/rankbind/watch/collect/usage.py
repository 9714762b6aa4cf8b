"""What the kernel's counters add to a rank's pace: its CPUs, its quota and its memory."""

from __future__ import annotations

import time

from ...base import files, procfs
from ...base.hints import Record, Sequence
from ...base.text import whole_number
from ...machine.cgroup import Cgroups, throttling
from ..evidence import Resources
from ..hook.growth import Series

_LONGEST_SURVEY = 0.02  # seconds, after which no further worker's memory is read
_REST = 200  # the pause between two surveys, as a multiple of a survey's own duration
_SHORTEST_REST = 0.9


class _Reading(Record):
    at: float
    queued: float
    periods: int
    throttled: int


class _Memory(Record):
    """Of one process, in bytes."""

    held: int = 0  # now, without cached files
    peak: int = 0


def _rank_memory(pid: int) -> _Memory:
    status = procfs.sizes(pid, "status")
    held = sum(status.get(field, 0) for field in ("RssAnon", "RssShmem", "VmSwap"))
    return _Memory(held, status.get("VmHWM", 0))


def _child_memory(pid: int) -> _Memory:
    """A worker shares most pages with its rank. Only smaps allows for that, and it is slow."""
    pages, status = procfs.sizes(pid, "smaps_rollup"), procfs.sizes(pid, "status")
    freed = status.get("VmHWM", 0) - status.get("VmRSS", 0)
    return _Memory(pages.get("Private_Dirty", 0), pages.get("Pss", 0) + freed)


def job_cgroup(folders: Sequence[str]) -> str:
    """Among a process's cgroups, innermost first, that of its scheduler's job; else empty."""
    for folder in folders:
        above, _, name = folder.rpartition("/")
        if name.startswith("step_"):  # Slurm
            return above
        is_numbered = name.startswith(("job_", "job.")) and name[4:5].isdigit()  # Slurm, LSF
        if is_numbered or above.endswith(("/pbs_jobs.service/jobid", "/pbspro")):
            return folder
    return ""


def _first_number(folder: str, *names: str) -> int:
    """The names are those of cgroup v2 and of v1."""
    numbers = (whole_number(files.read(f"{folder}/{name}") or "") for name in names)
    return next(filter(None, numbers), 0)


def free_memory(cgroups: Sequence[str], root: str = "") -> int:
    """Bytes that can yet be taken before the host or one of these cgroups is full."""
    free = [procfs.in_bytes(files.read(f"{root}/proc/meminfo")).get("MemAvailable", 0)]
    for folder in cgroups:
        limit = _first_number(folder, "memory.max", "memory.limit_in_bytes")
        if 0 < limit < 1 << 60:
            stat = files.table(files.read(f"{folder}/memory.stat"), " ")
            fields = ("total_rss", "total_shmem") if "total_rss" in stat else ("anon", "shmem")
            free.append(max(limit - sum(int(stat.get(field, 0)) for field in fields), 1))
    return min(filter(None, free), default=0)


class Usage:
    """What a rank uses together with its workers and other children.

    Memory counts from the first look on, and CPU time from the first look at a stepping rank.
    """

    def __init__(self, pid: int) -> None:
        cgroups = Cgroups(pid=pid)
        self._pid, self._memory_cgroups = pid, cgroups.folders("memory")
        quota, self._cpu_cgroup = cgroups.quota() or (0.0, "")
        self._used = Resources(quota=quota)
        self._own_peak = self._childrens_peak = self._job_peak = 0
        self._first = self._last = _Reading(0.0, 0.0, 0, 0)
        self._first_cpu: tuple[float, float] | None = None  # a time, and the CPU seconds by then
        self._children: dict[int, _Memory] = {}  # the one read longest ago comes first
        self._series, self._childrens_series = Series(), Series()
        self._survey_due = 0.0

    def look(self, has_stepped: bool = True, is_stepping: bool = True) -> None:
        if time.monotonic() >= self._survey_due or (has_stepped and not self._first_cpu):
            self._survey(has_stepped, is_stepping)
        if not has_stepped:
            return
        periods = throttling(self._cpu_cgroup) if self._cpu_cgroup else (0, 0)
        reading = _Reading(time.monotonic(), procfs.schedule(self._pid)[1], *periods)
        if not self._first.at:
            self._first = reading
            self._used = self._used._replace(cpus=len(procfs.affinity(self._pid)))
        if reading.queued >= self._last.queued:  # else the process has just gone
            self._last = reading

    def _survey(self, has_stepped: bool, is_stepping: bool) -> None:
        now, before = time.monotonic(), time.thread_time()
        children = procfs.below(self._pid)
        cpu_seconds = procfs.cpu_seconds((self._pid, *children))
        self._children = dict.fromkeys(set(children) - self._children.keys(), _Memory()) | {
            pid: memory for pid, memory in self._children.items() if pid in children
        }
        for pid in list(self._children):
            del self._children[pid]
            self._children[pid] = _child_memory(pid)
            if time.thread_time() - before > _LONGEST_SURVEY:
                break
        own = _rank_memory(self._pid)
        if own.peak:  # else it has just gone
            self._own_peak = max(self._own_peak, own.peak)
            peaks = sum(memory.peak for memory in self._children.values())
            self._childrens_peak = max(self._childrens_peak, peaks)
            if has_stepped and self._first_cpu:
                cpus = (cpu_seconds - self._first_cpu[1]) / (now - self._first_cpu[0])
                self._used = self._used._replace(cpus_used=round(max(cpus, 0.01), 2))
            elif has_stepped:
                self._first_cpu = now, cpu_seconds
            if is_stepping:  # what a script frees after its loop must not hide a leak
                self._note_growth(now, own.held)
        self._survey_due = now + max(_REST * (time.thread_time() - before), _SHORTEST_REST)

    def _note_growth(self, now: float, own: int) -> None:
        childrens = sum(memory.held for memory in self._children.values())
        self._series.add(now, own + childrens)
        self._childrens_series.add(now, childrens)
        free = free_memory(self._memory_cgroups)
        growth = self._series.growth(free and own + childrens + free)
        sizes = self._childrens_series.growth(0).sizes
        self._used = self._used._replace(memory=growth, worker_memory=sizes[-1] - sizes[0])

    def describe(self, own_peak: int = 0) -> Resources:
        """`own_peak` is the peak that the rank has reported, which may be newer than our look."""
        spent = _Reading(*(b - a for a, b in zip(self._first, self._last, strict=True)))  # type: ignore[arg-type]
        if cgroup := job_cgroup(self._memory_cgroups):  # it outlives the rank
            peak = _first_number(cgroup, "memory.peak", "memory.max_usage_in_bytes")
            self._job_peak = max(self._job_peak, peak)
        return self._used._replace(
            peak_memory=max(self._own_peak, own_peak) + self._childrens_peak,
            job_peak_memory=self._job_peak,
            queued=round(spent.queued / max(spent.at, 0.4), 3),
            throttled=round(spent.throttled / max(spent.periods, 1), 3),
        )
