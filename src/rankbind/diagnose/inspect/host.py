"""`rankbind inspect` on one host: watch its running ranks for a moment, and apply the rules."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence

from ...base import procfs
from ...base.errors import RankbindError
from ...base.records import Record
from ...findings import catalogue, rules, running
from ...findings.catalogue import Finding
from ...findings.observations import Node, Observed
from ...launchers import allocations
from ...machine import sysfs, visible
from ...machine.model import Device, Machine
from . import idle_devices, looks, proc_files
from .discovery import Survey, UserProcess
from .parts import HostPart
from .sampler import Sample, Sampler


class Scope(Record):
    """Which of this host's processes to look at."""

    uid: int
    pids: Sequence[int] = ()  # these and their descendants, whoever owns them
    job_id: str = ""  # the scheduler's
    has_peers: bool = False  # other hosts are being inspected too


def inspect(scope: Scope, interval: float) -> tuple[Machine, list[HostPart]]:
    host, machine = os.uname().nodename, sysfs.read(details=True)
    survey = Survey(scope.pids, scope.uid)
    if survey.named and len(survey.unreadable) == len(survey.named):
        raise RankbindError(
            f"process {survey.unreadable[0]} has ended, or belongs to another user",
            "run this as the job's owner, while it runs",
        )
    found = survey.jobs()
    hooked = looks.Hooked([rank for ranks in found for rank in ranks])
    samplers = [_samplers(survey, ranks) for ranks in found]
    if samplers:
        hooked.watch(interval)
    sampled = ([sampler.finish(machine, host) for sampler in job] for job in samplers)
    jobs = [job for job in (list(filter(None, samples)) for samples in sampled) if job]
    wanted = [
        job
        for job in jobs
        if not scope.job_id or survey.belongs_to(job[0].process.pid, scope.job_id)
    ]
    samples = [sample for job in wanted for sample in job]
    seen = looks.follow(samples, hooked, looks.stall_seconds(interval), scope.has_peers)
    parts = []
    for job in wanted:
        others = [sample.observed for other in jobs if other is not job for sample in other]
        leader = job[-1].process
        present = _present([sample.process for sample in job])
        parts.append(
            HostPart(
                host=host,
                key=leader.job_key,
                world_size=leader.world_size,
                num_nodes=leader.num_nodes,
                ranks=[seen[sample.process.pid] for sample in job],
                findings=_findings(machine, host, job, others, survey),
                absent=_absent(present),
                is_whole=len(present) == len(job),
            )
        )
    return machine, parts


def _samplers(survey: Survey, ranks: list[UserProcess]) -> list[Sampler]:
    mains = {rank.pid for rank in ranks}
    return [Sampler(rank, survey.workers(rank.pid, mains)) for rank in ranks]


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
        machine._replace(cpu_quota=None),  # ours, which says nothing about theirs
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
        running.memory_limit(node, *proc_files.numa_memory(machine)),
        idle_devices.of_job(node, [sample.process.pid for sample in job], survey.processes),
        None if leader.identity else rules.forgot_srun(leader.environ),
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
        rank._replace(devices=(tile(rank.devices[0]),) if len(rank.devices) == 1 else ())
        for rank in ranks
    )
