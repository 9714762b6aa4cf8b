"""`rankbind inspect` on one host: watch its running ranks for a moment, and apply the rules."""

from __future__ import annotations

import os
import time
from collections import Counter

from ...base import files, procfs
from ...base.hints import Collection, Iterable
from ...base.text import count
from ...findings import catalogue, rules, running
from ...findings.catalogue import Finding
from ...findings.observations import Node, Observed
from ...launchers import allocations
from ...machine import sysfs, visible
from ...machine.model import Device, Machine
from . import looks
from .discovery import Survey, UserProcess
from .parts import HostPart
from .sampler import Sample, Sampler, open_devices

_START_UP = 300.0  # seconds in which a rank may still be importing, or preparing its data
_GRANTS = ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS")


def inspect(
    survey: Survey, interval: float, job_id: str = "", has_peers: bool = False
) -> tuple[Machine, list[HostPart]]:
    """`job_id` picks one of the scheduler's jobs. With `has_peers`, other hosts are asked too."""
    host, machine = os.uname().nodename, sysfs.read(details=True)
    found = survey.jobs()
    hooked = looks.Hooked([rank for ranks in found for rank in ranks])
    samplers = [[Sampler(rank, survey.workers(rank, ranks)) for rank in ranks] for ranks in found]
    if samplers:
        hooked.watch(interval)
    sampled = ([sampler.finish(machine, host) for sampler in job] for job in samplers)
    jobs = [job for job in (list(filter(None, samples)) for samples in sampled) if job]
    wanted = [job for job in jobs if not job_id or survey.belongs_to(job[0].process.pid, job_id)]
    samples = [sample for job in wanted for sample in job]
    seen = looks.follow(samples, hooked, looks.stall_seconds(interval), has_peers)
    parts = []
    for job in wanted:
        others = [sample.observed for other in jobs if other is not job for sample in other]
        leader = job[-1].process
        present = _present([sample.process for sample in job])
        part = HostPart(
            host=host,
            key=leader.job_key,
            world_size=leader.world_size,
            num_nodes=leader.num_nodes,
            ranks=[seen[sample.process.pid] for sample in job],
            findings=_findings(machine, host, job, others, survey),
            absent=_absent(present),
            is_whole=len(present) == len(job),
        )
        parts.append(part)
    return machine, parts


def _present(sampled: list[UserProcess]) -> list[UserProcess]:
    """The sampled ranks, and those of their job that were not named or have just started."""
    leader = sampled[-1]
    if leader.identity is None or len(sampled) in (leader.local_world_size, leader.world_size):
        return sampled
    for ranks in Survey((), procfs.owner(leader.pid)).jobs():
        if any(rank.pid == leader.pid for rank in ranks):
            return list({rank.identity: rank for rank in (*sampled, *ranks)}.values())
    return sampled


def _absent(present: list[UserProcess]) -> list[int | None]:
    """The global numbers of the ranks that this host lacks; None where only the lack is known."""
    leader = present[-1]
    size = leader.local_world_size or 0
    if len(present) >= size:
        return []
    if size == leader.world_size:
        return [rank for rank in range(size) if rank not in {process.rank for process in present}]
    if leader.rank is None or leader.local_rank is None or not leader.consecutive:
        return [None] * (size - len(present))
    first = leader.rank - leader.local_rank
    seen = {process.local_rank for process in present}
    return [first + local for local in range(size) if local not in seen]


def _findings(
    machine: Machine, host: str, job: list[Sample], others: list[Observed], survey: Survey
) -> list[Finding]:
    leader = job[-1].process
    views = (visible.view(machine, sample.process.environ, None, live=False) for sample in job)
    seen = {entry.device for view in views for entry in view.devices if entry.device}
    allocation = allocations.find(leader.environ)
    node = Node(
        machine._replace(cpu_quota=None),  # that is our own quota, and not the job's
        _on_tiles(machine, [sample.observed for sample in job]),
        leader.environ,
        leader.mask_launcher,
        tasks=leader.tasks or len(job),
        visible_devices=tuple(sorted(seen, key=lambda device: device.order)),
        has_prefix=leader.placed is not None,
        granted_cpus=allocation.granted_cpus(host) if allocation else None,
    )
    findings = [*rules.examine(node), *running.examine(node)]
    worst = max(job, key=lambda sample: sample.throttled)
    more = [
        running.crowded_by_other_jobs(node, others),
        running.throttled(node, worst.quota, worst.throttled) if worst.quota else None,
        running.memory_limit(node, *_numa_memory(machine)),
        idle_in_job(node, [sample.process.pid for sample in job], survey.processes),
        None if leader.identity else rules.forgot_srun(leader.environ),
    ]
    return catalogue.fold([*findings, *filter(None, more)])


def _age(pid: int) -> float:
    if not (ticks := procfs.start_time(pid)):
        return 0.0
    return time.clock_gettime(time.CLOCK_BOOTTIME) - int(ticks) / os.sysconf("SC_CLK_TCK")


def idle_in_job(node: Node, ranks: Iterable[int], processes: Iterable[int]) -> Finding | None:
    """`processes` are all of the user's, since a rank's child or another step may use a GPU."""
    if not node.visible_devices or min(map(_age, ranks)) < _START_UP:
        return None
    opened = (open_devices(pid, procfs.maps(pid), node.machine) for pid in processes)
    return idle_finding(node, {device.pci for devices in opened for device in devices})


def idle_finding(node: Node, used: Collection[str]) -> Finding | None:
    """Without a grant, the devices that a rank sees are not the job's to use."""
    held = {device.pci for device in node.visible_devices}
    idle = held.difference(used)
    if not idle or not any(node.variables.get(name) for name in _GRANTS):
        return None
    evidence = f"no process uses {len(idle)} of the job's {count(len(held), 'GPU')} on this node"
    return Finding("idle-devices", evidence, "start a rank for each GPU, or request fewer")


def _on_tiles(machine: Machine, ranks: list[Observed]) -> tuple[Observed, ...]:
    """A card's tiles share one device node, so assume the best: its ranks take them in turn.

    A rank that has several devices open has not shown which it uses, so it gets none.
    """
    turns: Counter[str] = Counter()

    def tile(device: Device) -> Device:
        tiles = [d for d in machine.devices if (d.pci, d.number) == (device.pci, device.number)]
        turns[device.pci] += 1
        return tiles[(turns[device.pci] - 1) % len(tiles)]

    return tuple(
        rank._replace(devices=(tile(rank.devices[0]),) if len(rank.devices) == 1 else ())
        for rank in ranks
    )


def _numa_memory(machine: Machine) -> tuple[dict[int, int], dict[int, int]]:
    """Each NUMA node's bytes in all, and those that are free or only cache."""
    total, available = {}, {}
    for numa in machine.numa:
        text = files.read(f"/sys/devices/system/node/node{numa.id}/meminfo") or ""
        sizes = procfs.in_bytes(text.replace(f"Node {numa.id} ", ""))
        if sizes.get("MemTotal"):
            total[numa.id] = sizes["MemTotal"]
            fields = ("MemFree", "Active(file)", "Inactive(file)")
            available[numa.id] = sum(sizes.get(name, 0) for name in fields)
    return total, available
