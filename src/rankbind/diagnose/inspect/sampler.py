"""What one rank does while `inspect` watches it, from /proc. It may end at any moment."""

from __future__ import annotations

import re
import time
from collections import Counter

from ...base import cpulist, files, procfs
from ...base.hints import Record
from ...findings import rules, running
from ...findings.observations import Activity, Observed
from ...launchers import rows
from ...machine.cgroup import Cgroups, throttling
from ...machine.model import Device, Machine
from ...machine.pci import Bus
from ...machine.vendors import VENDORS
from ...process.memory import policy_in
from ...watch.evidence import RUNNING, STOPPED, Evidence
from .discovery import UserProcess
from .parts import SeenRank

_AT_WORK = 0.1  # the share of the interval for which a thread must have wanted a CPU
_TRACED = "in a debugger"
_HELD = {"T": STOPPED, "t": _TRACED, "D": "in the kernel"}
_DEVICE_NODES = [(vendor.name, node) for vendor in VENDORS for node in vendor.device_nodes]
_PREFIXES = "|".join(re.escape(node.prefix) for _, node in _DEVICE_NODES)
_DEVICE_PATH = re.compile(rf"({_PREFIXES})(\d+)$", re.MULTILINE)


class Sample(Record):
    process: UserProcess
    observed: Observed
    seen: SeenRank
    workers: list[int]
    quota: float  # the cgroup's, in CPUs; 0 if it has none
    throttled: float  # the share of the quota's periods in which it ran out


class Sampler:
    """One rank, from the start of the interval."""

    def __init__(self, process: UserProcess, workers: list[int]) -> None:
        self.process = process
        self.workers = workers
        self.quota, self.cgroup = Cgroups(pid=process.pid).quota() or (0.0, "")
        self.periods = self._throttling()
        self.states = {pid: procfs.state(pid) for pid in (process.pid, *workers)}
        self.since = time.monotonic()
        self.before = self._schedules()

    def finish(self, machine: Machine, host: str) -> Sample | None:
        """None if the rank has ended meanwhile."""
        process, pid = self.process, self.process.pid
        times = {}
        for thread, (ran, waited) in self._schedules().items():
            ran_before, waited_before = self.before.get(thread, (0, 0))
            times[thread] = max(0, ran - ran_before), max(0, waited - waited_before)
        elapsed = time.monotonic() - self.since
        at_work = {thread for thread, spent in times.items() if sum(spent) > _AT_WORK * elapsed}
        ran = sum(seconds for seconds, _ in times.values())
        waited = sum(seconds for _, seconds in times.values())
        cpus = procfs.affinity(pid)
        masks = {thread: procfs.affinity(thread) for thread in procfs.threads(pid)}
        working = [mask for thread, mask in masks.items() if thread in at_work]
        maps = procfs.maps(pid)
        pages, bound_numa = _memory(pid, with_pages=len(machine.numa) > 1)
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
        devices = tuple(open_devices(pid, maps, machine))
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
            mask_from=(pid, "rankbind") if planned == cpus else _mask_origin(pid),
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
        share = (throttled - self.periods[1]) / max(1, periods - self.periods[0])
        observed = Observed(seen.local_rank, cpus, devices, activity)
        return Sample(process, observed, seen, self.workers, self.quota, share)

    def _throttling(self) -> tuple[int, int]:
        return throttling(self.cgroup) if self.quota else (0, 0)

    def _schedules(self) -> dict[int, tuple[float, float]]:
        """For how many seconds each thread has run since its start, and waited for a CPU."""
        pid = self.process.pid
        return {thread: procfs.schedule(f"{pid}/task/{thread}") for thread in procfs.threads(pid)}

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


def open_devices(pid: int, maps: str, machine: Machine) -> list[Device]:
    """Runtimes open every visible device once, and the one that they use many times over."""
    links = procfs.open_files(pid).values()
    uses = Counter(_DEVICE_PATH.findall("\n".join([*links, maps])))
    most = max(uses.values(), default=0)
    busiest = (device_file for device_file, times in uses.items() if 2 * times > most)
    devices = (_device(prefix, int(number), machine) for prefix, number in busiest)
    return sorted(filter(None, devices), key=lambda device: device.order)


def _device(prefix: str, number: int, machine: Machine) -> Device | None:
    for vendor, node in _DEVICE_NODES:
        if node.prefix != prefix:
            continue
        own = [device for device in machine.devices if device.vendor == vendor]
        if node.sysfs_prefix:
            address = Bus("", machine.cores).address_behind(f"{node.sysfs_prefix}{number}/device")
            matches = [device for device in own if device.pci == address]
        else:
            matches = [device for device in own if device.number == number]
        if matches:
            return matches[0]
    return None


def _memory(pid: int, with_pages: bool) -> tuple[dict[int, int], frozenset[int]]:
    """Private resident bytes by NUMA node, and the NUMA nodes of a strict policy."""
    limit = 1 << 26 if with_pages else 128
    lines = (files.read(f"/proc/{pid}/numa_maps", limit) or "").splitlines()
    pages: Counter[int] = Counter()
    for line in lines if with_pages else ():
        size = re.search(r" kernelpagesize_kB=(\d+)$", line)
        if size and " anon=" in line:
            for numa, count in re.findall(r" N(\d+)=(\d+)", line):
                pages[int(numa)] += int(count) * int(size[1]) << 10
    policy = policy_in("".join(lines[:1]))
    strict = policy.startswith("bind")
    return dict(pages), cpulist.parse_list(policy.partition(":")[2] if strict else "")


def _mask_origin(pid: int) -> tuple[int, str]:
    """The id and name of the ancestor that has set the mask; 0 if nobody narrowed it."""
    mask, holder = procfs.affinity(pid), pid
    for ancestor in procfs.ancestors(pid):
        if procfs.affinity(ancestor) != mask:
            # A shell binds nobody, so there the child did it itself, as taskset does.
            origin = holder if procfs.name(ancestor) in procfs.SHELLS else ancestor
            return origin, procfs.name(origin)
        holder = ancestor
    return 0, ""
