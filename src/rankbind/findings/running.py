"""Rules that need to see the ranks running. Pure."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ..base.cpulist import format_list
from ..base.text import count, shown
from ..machine import vendors
from ..machine.model import Machine
from ..placement.topology import Topology
from . import fixes
from .catalogue import Finding
from .observations import Activity, Node, Observed
from .rules import cpu_shares, cpus_named, is_on, is_partial, stated_threads, usable_cpus, who

_ENOUGH_BYTES = 32 << 20  # less is an interpreter's own, wherever it lies
_MPI_LOCAL_SIZES = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")

_Running = list[tuple[Observed, Activity, int]]  # with the CPUs that are its share


def examine(node: Node) -> list[Finding]:
    topology = Topology(node.machine)
    shares = zip(node.ranks, cpu_shares(node), strict=True)
    running = [(rank, rank.activity, max(1, int(share))) for rank, share in shares if rank.activity]
    return [
        *_far_memory(node, running, topology),
        *_crowds(node, running),
        *_one_thread(node, running, topology),
        *_displaced(node, running, topology),
    ]


def host_pages(machine: Machine, pages: Mapping[int, int]) -> dict[int, int]:
    """Without those in a GPU's own memory, which a superchip shows as NUMA nodes without CPUs."""
    with_cpus = {core.numa for core in machine.cores}
    return {numa: size for numa, size in pages.items() if numa in with_cpus or not machine.devices}


def _far_memory(node: Node, running: _Running, topology: Topology) -> Iterator[Finding]:
    far = []
    for rank, activity, _ in running:
        of_devices = {number for device in rank.devices for number in device.numa}
        home = of_devices or topology.numa_of(rank.cpus)
        pages = host_pages(node.machine, activity.pages)
        total = sum(pages.values())
        near = sum(size for number, size in pages.items() if number in home)
        has_memory = any(numa.has_memory for numa in node.machine.numa if numa.id in home)
        if has_memory and total >= _ENOUGH_BYTES and near < total / 2:
            far.append((rank, near / total))
    if far:
        target = "the device" if far[0][0].devices else "the CPUs"
        evidence = (
            f"only {min(share for _, share in far):.0%} of the memory of {who(r for r, _ in far)} "
            f"is next to {target}"
        )
        strict = any(activity.bound_numa for _, activity, _ in running)
        fix = "bind before allocating: " + (
            "add `--memory preferred` to rankbind run" if node.has_prefix else fixes.PREFIX
        )
        yield Finding(
            "far-memory", evidence, "drop the `--membind` that forces it there" if strict else fix
        )


def _crowds(node: Node, running: _Running) -> Iterator[Finding]:
    stated = stated_threads(node.variables)
    crowded = [
        (rank, activity, share) for rank, activity, share in running if activity.workers > share
    ]
    if crowded:
        _, activity, share = crowded[0]
        evidence = (
            f"{count(activity.workers, 'worker')} share {count(share, 'CPU')} in "
            f"{who(r for r, _, _ in crowded)}"
        )
        yield Finding(
            "too-many-workers", evidence, f"set the DataLoader's `num_workers={share - 1}`"
        )
    busy = [
        (rank, activity, share)
        for rank, activity, share in running
        if activity.runnable > share + 0.7
    ]
    if busy and (stated is None or stated <= busy[0][2]):  # otherwise the variable is to blame
        _, activity, share = busy[0]
        evidence = (
            f"{activity.runnable:.0f} threads want {count(share, 'CPU')} in "
            f"{who(r for r, _, _ in busy)}, "
            f"and wait {activity.waiting:.0%} of the time"
        )
        fix = (
            f"remove torch.set_num_threads, or pass it {share}"
            if stated
            else f"set `OMP_NUM_THREADS={share}`"
        )
        yield Finding("too-many-threads", evidence, fix)


def _one_thread(node: Node, running: _Running, topology: Topology) -> Iterator[Finding]:
    variables, stated = node.variables, stated_threads(node.variables)
    by_mpi = next((name for name in _MPI_LOCAL_SIZES if name in variables and stated is None), None)
    lonely = []
    for rank, activity, share in running:
        cpus = usable_cpus(rank)
        cores = share * len(topology.cores(cpus)) // len(cpus)
        limited = stated == 1 or (by_mpi and activity.uses_torch)
        if (
            limited
            and not rank.devices
            and cores - activity.workers > 1
            and 0.7 < activity.runnable < 1.3
        ):
            lonely.append((rank, cores - activity.workers))
    if lonely and not node.visible_devices:
        cores = min(cores for _, cores in lonely)
        cause = (
            f"{shown(by_mpi, variables[by_mpi])} makes torch"
            if by_mpi
            else "OMP_NUM_THREADS=1 makes torch"
        )
        ranks = who(rank for rank, _ in lonely)
        evidence = f"one thread is busy on {cores} cores in {ranks}: {cause} use only one"
        yield Finding("one-thread", evidence, f"set `OMP_NUM_THREADS={cores}`")


def _displaced(node: Node, running: _Running, topology: Topology) -> Iterator[Finding]:
    if is_on(node.variables, "OMP_PROC_BIND"):
        squeezed = [
            rank
            for rank, activity, _ in running
            if activity.workers
            and len(topology.cores(activity.worker_cpus)) == 1
            and len(topology.cores(activity.thread_cpus)) > 1
        ]
        if squeezed:
            setting = shown("OMP_PROC_BIND", node.variables["OMP_PROC_BIND"])
            evidence = f"with {setting}, the workers of {who(squeezed)} are confined to one core"
            yield Finding("proc-bind", evidence, "set `OMP_PROC_BIND=false`")
        return  # it also explains masks that differ between threads
    if escaped := [(rank, activity) for rank, activity, _ in running if activity.stray_threads]:
        strays = count(sum(activity.stray_threads for _, activity in escaped), "thread")
        ranks = who(rank for rank, _ in escaped)
        evidence = f"{ranks}: {strays} at work may run outside the main thread's CPUs"
        fix = _keep_threads(node, [rank for rank, _ in escaped])
        yield Finding("escaped-threads", evidence, fix)
    if moved := [
        (rank, a) for rank, a, _ in running if a.planned_cpus and a.planned_cpus != rank.cpus
    ]:
        rank, activity = moved[0]
        evidence = (
            f"rankbind bound local rank {rank.local_rank} to CPUs "
            f"{format_list(activity.planned_cpus)}, "
            f"but something has since moved it to {format_list(rank.cpus)}"
        )
        yield Finding(
            "two-binders", evidence, "remove the other binder, or add `--bind off` to rankbind run"
        )


def _keep_threads(node: Node, ranks: Sequence[Observed]) -> str:
    if is_on(node.variables, "NCCL_IGNORE_CPU_AFFINITY"):
        return "unset `NCCL_IGNORE_CPU_AFFINITY`"
    for device in (device for rank in ranks for device in rank.devices):
        if (vendor := vendors.find(device.vendor)) and vendor.threads_fix:
            return vendor.threads_fix
    if node.has_prefix:
        return "remove the script's sched_setaffinity"
    return f"remove the script's sched_setaffinity and {fixes.PREFIX}"


def crowded_by_other_jobs(node: Node, others: Sequence[Observed]) -> Finding | None:
    """`others` are the ranks of this host's other jobs."""
    rivals = [rank for rank in others if rank.activity and is_busy(rank.activity)]
    if not rivals:
        return None
    topology = Topology(node.machine)
    everyone = node._replace(ranks=(*node.ranks, *rivals))
    used = frozenset().union(*map(usable_cpus, everyone.ranks))
    idle = len(node.machine.cores) - len(topology.cores(used))
    crowded = []
    for rank, alone, together in zip(
        node.ranks, cpu_shares(node), cpu_shares(everyone), strict=False
    ):
        cpus = usable_cpus(rank)
        if together < len(cpus) / max(1, len(topology.cores(cpus))) <= alone:  # a core's worth
            crowded.append(rank)
    if not crowded or not idle:
        return None
    cpus = frozenset().union(*map(usable_cpus, crowded))
    evidence = (
        f"{who(crowded)} and another job share {cpus_named(cpus)}, "
        f"while the jobs leave {count(idle, 'core')} of the node unused"
    )
    fix = fixes.apart_from_other_jobs(node.launcher)
    if is_partial(node):  # the unused cores may be a third job's
        evidence = f"{who(crowded)} and another job share {cpus_named(cpus)}"
        fix = "have the scheduler bind each job to its own CPUs, or ask for whole nodes"
    return Finding("shared-cpus", evidence, fix)


def throttled(node: Node, quota: float, share_of_periods: float) -> Finding | None:
    if share_of_periods < 0.25:
        return None
    threads = max(1, int(quota / len(node.ranks)))
    evidence = (
        f"the cgroup's quota of {quota:g} CPUs ran out in {share_of_periods:.0%} of its periods"
    )
    return Finding(
        "throttled",
        evidence,
        f"raise the CPU limit, or set `OMP_NUM_THREADS={threads}` and use fewer workers",
    )


def memory_limit(node: Node, total: dict[int, int], available: dict[int, int]) -> Finding | None:
    """The arguments give each NUMA node's bytes."""
    for rank in node.ranks:
        bound = rank.activity.bound_numa & set(total) if rank.activity else frozenset()
        size, free = (sum(table[number] for number in bound) for table in (total, available))
        if bound and len(bound) < len(total) and free < 0.2 * size:
            evidence = (
                f"local rank {rank.local_rank} may allocate only on NUMA {format_list(bound)}, "
                f"where {free >> 20} of {size >> 20} MiB are left"
            )
            fix = (
                "use `--memory preferred`"
                if node.has_prefix
                else "use numactl's `--preferred`, not `--membind`"
            )
            return Finding("memory-limit", evidence, fix)
    return None


def is_busy(activity: Activity) -> bool:
    return activity.runnable > 0.5
