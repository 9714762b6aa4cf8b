"""What one rank does during the interval for which `inspect` watches it."""

from __future__ import annotations

import time

from ...base import procfs
from ...base.records import Record
from ...findings import rules, running
from ...findings.observations import Activity, Observed
from ...launchers import rows
from ...machine.cgroup import Cgroups, throttling
from ...machine.model import Machine
from ...watch.evidence import RUNNING, STOPPED, Evidence
from . import proc_files
from .discovery import UserProcess
from .parts import SeenRank
from .proc_files import ThreadTime

_AT_WORK = 0.1  # the share of the interval for which a thread must have wanted a CPU
_TRACED = "in a debugger"
_HELD = {"T": STOPPED, "t": _TRACED, "D": "in the kernel"}


class Sample(Record):
    process: UserProcess
    observed: Observed
    seen: SeenRank
    workers: list[int]
    quota: float | None
    throttled: float  # the share of the quota's periods in which it ran out


class Sampler:
    """One rank, from the start of the interval."""

    def __init__(self, process: UserProcess, workers: list[int]) -> None:
        self.process = process
        self.workers = workers
        self.quota = Cgroups(pid=process.pid).quota()
        self.periods = self._throttling()
        self.states = {pid: procfs.state(pid) for pid in (process.pid, *workers)}
        self.since = time.monotonic()
        self.before = proc_files.thread_times(process.pid)

    def finish(self, machine: Machine, host: str) -> Sample | None:
        """None if the rank has ended meanwhile."""
        process, pid = self.process, self.process.pid
        times, elapsed = self._thread_times(), time.monotonic() - self.since
        at_work = {thread for thread, spent in times.items() if sum(spent) > _AT_WORK * elapsed}
        ran = sum(spent.ran for spent in times.values())
        waited = sum(spent.waited for spent in times.values())
        cpus = procfs.affinity(pid)
        masks = {thread: procfs.affinity(thread) for thread in procfs.threads(pid)}
        working = [mask for thread, mask in masks.items() if thread in at_work]
        maps = procfs.maps(pid)
        pages, bound_numa = proc_files.memory(pid, with_pages=len(machine.numa) > 1)
        planned = frozenset(process.placed.me.cpus if process.placed and process.identity else ())
        thread_cpus = cpus.union(*working)
        if rules.is_on(process.environ, "OMP_PROC_BIND"):
            thread_cpus |= self._before_openmp(cpus, list(masks.values()), planned)
        activity = Activity(
            runnable=(ran + waited) / elapsed,
            waiting=waited / max(elapsed, ran + waited),
            thread_cpus=thread_cpus,
            stray_threads=sum(not mask <= cpus for mask in working),
            main_is_busy=pid in at_work,
            workers=len(self.workers),
            worker_cpus=frozenset().union(*map(procfs.affinity, self.workers)),
            uses_torch="libtorch_cpu" in maps,
            pages=pages,
            bound_numa=bound_numa,
            planned_cpus=planned,
        )
        devices = tuple(proc_files.open_devices(pid, maps, machine))
        seen = SeenRank(
            host=host,
            pid=pid,
            name=procfs.name(pid),
            launcher=process.launcher,
            mask_launcher=process.mask_launcher,
            rank=process.rank,
            local_rank=process.local_rank or 0,
            state=self._held(pid) or ("running" if at_work else "asleep"),
            cpu_use=ran / elapsed,
            waiting=activity.waiting,
            is_busy=running.is_busy(activity),
            cpus=sorted(cpus),
            threads=len(masks),
            workers=len(self.workers),
            devices=[{"vendor": device.vendor, "pci": device.pci} for device in devices],
            bytes_by_numa=pages,
            mask_from=(pid, "rankbind") if planned == cpus else proc_files.mask_origin(pid),
            evidence=Evidence(
                rank=(process.local_rank or 0) if process.rank is None else process.rank,
                host=host,
                pid=pid,
                state=STOPPED if self._held(pid) in (STOPPED, _TRACED) else RUNNING,
                in_debugger=self._held(pid) == _TRACED,
                stopped_workers=tuple(w for w in self.workers if self._held(w) == STOPPED),
            ),
        )
        if not cpus or not seen.name or not procfs.state(pid):
            return None
        periods, throttled = self._throttling()
        return Sample(
            process=process,
            observed=Observed(seen.local_rank, cpus, devices, activity),
            seen=seen,
            workers=self.workers,
            quota=self.quota[0] if self.quota else None,
            throttled=(throttled - self.periods[1]) / max(1, periods - self.periods[0]),
        )

    def _throttling(self) -> tuple[int, int]:
        return throttling(self.quota[1]) if self.quota else (0, 0)

    def _thread_times(self) -> dict[int, ThreadTime]:
        times = {}
        for thread, now in proc_files.thread_times(self.process.pid).items():
            then = self.before.get(thread, ThreadTime(0, 0))
            times[thread] = ThreadTime(max(0, now.ran - then.ran), max(0, now.waited - then.waited))
        return times

    def _held(self, pid: int) -> str:
        """What has kept a process from running at both ends of the interval, if anything."""
        letter = procfs.state(pid)
        return _HELD.get(letter, "") if letter == self.states[pid] else ""

    def _before_openmp(
        self, cpus: frozenset[int], masks: list[frozenset[int]], planned: frozenset[int]
    ) -> frozenset[int]:
        """The rank's mask, which the main thread no longer shows once OpenMP has pinned it."""
        pool = [mask for mask in masks if mask.isdisjoint(cpus)]
        if planned or rows.find(self.process.launcher).binds_by_default:
            return planned.union(*pool)
        return procfs.affinity(procfs.parent(self.process.pid)).union(*pool)
