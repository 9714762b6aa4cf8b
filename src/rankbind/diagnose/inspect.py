"""`rankbind inspect`: watch running ranks for a moment, and apply the rules."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence

from ..base import files, procfs
from ..base.errors import RankbindError
from ..base.records import Record
from ..findings import catalogue, rules, running
from ..findings.catalogue import Finding
from ..findings.observations import Activity, Node, Observed
from ..machine import sysfs, visible
from ..machine.cgroup import Cgroups
from ..machine.model import Device, Machine
from . import sampling
from .discovery import Process, Survey

_BIND_BY_DEFAULT = ("slurm", "openmpi", "intel-mpi", "pals", "jsrun", "flux")


class RunningRank(Record):
    process: Process
    observed: Observed
    activity: Activity
    name: str
    threads: int
    mask_origin: tuple[int, str]


class RunningJob(Record):
    ranks: list[RunningRank]
    findings: list[Finding]


class _Watch:
    """One rank, from the start of the interval."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self.quota = Cgroups(pid=process.pid).quota()
        self.periods = sampling.throttling(self.quota[1]) if self.quota else (0, 0)
        self.since = time.monotonic_ns()
        self.before = sampling.scheduler_times(process.pid)

    def throttled_share(self) -> float:
        periods, throttled = sampling.throttling(self.quota[1]) if self.quota else self.periods
        return (throttled - self.periods[1]) / max(1, periods - self.periods[0])

    def finish(self, machine: Machine, workers: list[int]) -> RunningRank | None:
        process, pid = self.process, self.process.pid
        after, elapsed = sampling.scheduler_times(pid), time.monotonic_ns() - self.since
        ran, waited = (
            sum(
                max(0, times[kind] - self.before.get(thread, (0, 0))[kind])
                for thread, times in after.items()
            )
            for kind in (0, 1)
        )
        cpus = procfs.affinity(pid)
        masks = Counter(map(procfs.affinity, procfs.threads(pid)))
        maps = files.read(f"/proc/{pid}/maps", 1 << 24) or ""
        pages, bound_nodes = sampling.memory(pid, with_pages=len(machine.numa) > 1)
        planned = frozenset(process.placed.me.cpus if process.placed and process.identity else ())
        thread_cpus = cpus.union(*masks)
        if rules.is_on(process.environ, "OMP_PROC_BIND"):
            # The main thread no longer shows the rank's mask.
            thread_cpus |= planned
            if not planned and process.launcher not in _BIND_BY_DEFAULT:
                thread_cpus |= procfs.affinity(procfs.parent(pid))
        activity = Activity(
            runnable=(ran + waited) / elapsed,
            waiting=waited / max(1, ran + waited),
            thread_cpus=thread_cpus,
            stray_threads=sum(threads for mask, threads in masks.items() if not mask <= cpus),
            workers=len(workers),
            worker_cpus=frozenset().union(*map(procfs.affinity, workers)),
            uses_torch="libtorch_cpu" in maps,
            pages=pages,
            bound_nodes=bound_nodes,
            planned_cpus=planned,
        )
        devices = tuple(sampling.open_devices(pid, maps, machine))
        origin = (pid, "rankbind") if planned == cpus else sampling.mask_origin(pid)
        name = procfs.name(pid)
        if not cpus or not name or procfs.stat(pid)[:1] in ([], ["Z"]):
            return None
        observed = Observed(process.local_rank or 0, cpus, devices, activity)
        return RunningRank(process, observed, activity, name, masks.total(), origin)


def inspect(pids: Sequence[int], interval: float) -> tuple[Machine, list[RunningJob]]:
    machine, survey = sysfs.read(), Survey(pids)
    if survey.named and len(survey.unreadable) == len(survey.named):
        raise RankbindError(
            f"process {survey.unreadable[0]} has ended, or belongs to another user",
            "run this as the job's owner, while it runs",
        )
    watches = [[_Watch(process) for process in ranks] for ranks in survey.jobs()]
    if watches:
        time.sleep(interval)
    sampled = []
    for job in watches:
        mains = {watch.process.pid for watch in job}
        finished = (
            watch.finish(machine, survey.workers(watch.process.pid, mains)) for watch in job
        )
        if ranks := list(filter(None, finished)):
            sampled.append((ranks, job))
    jobs = []
    for ranks, job in sampled:
        others = [rank.observed for other, _ in sampled if other is not ranks for rank in other]
        jobs.append(RunningJob(ranks, _findings(machine, ranks, job, others)))
    return machine, jobs


def _findings(
    machine: Machine, ranks: list[RunningRank], watches: list[_Watch], others: list[Observed]
) -> list[Finding]:
    first = ranks[-1].process
    views = (visible.view(machine, rank.process.environ, None, live=False) for rank in ranks)
    seen = {entry.device for view in views for entry in view.devices if entry.device}
    node = Node(
        machine._replace(cpu_quota=None),  # ours, which says nothing about theirs
        _on_tiles(machine, [rank.observed for rank in ranks]),
        first.environ,
        first.mask_launcher,
        tasks=first.tasks or len(ranks),
        visible_devices=tuple(sorted(seen, key=lambda device: device.order)),
        has_prefix=first.placed is not None,
    )
    findings = [*rules.examine(node), *running.examine(node)]
    worst = max(watches, key=_Watch.throttled_share)
    more = [
        running.crowded_by_other_jobs(node, others),
        running.throttled(node, worst.quota[0], worst.throttled_share()) if worst.quota else None,
        running.memory_limit(node, *sampling.numa_memory(machine)),
        None if first.identity else rules.forgot_srun(first.environ),
    ]
    return catalogue.fold([*findings, *filter(None, more)])


def _on_tiles(machine: Machine, ranks: list[Observed]) -> tuple[Observed, ...]:
    """A card's tiles share one device node, so assume the best: its ranks take them in turn.

    And a rank that has several devices open alike has not shown which it uses.
    """
    turns: Counter[str] = Counter()

    def tile(device: Device) -> Device:
        tiles = [d for d in machine.devices if (d.pci, d.number) == (device.pci, device.number)]
        turns[device.pci] += 1
        return tiles[(turns[device.pci] - 1) % len(tiles)]

    return tuple(
        rank._replace(devices=tuple(map(tile, rank.devices * (len(rank.devices) == 1))))
        for rank in ranks
    )
