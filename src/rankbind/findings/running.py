"""Rules that need to see the ranks running. Pure."""

from __future__ import annotations

from ..base.cpulist import format_list
from ..base.hints import Iterator, Record, Sequence
from ..base.text import count, shown
from ..launchers import rows
from ..machine import vendors
from ..placement.topology import Topology
from . import rules
from .catalogue import Finding
from .observations import Activity, Node, Observed
from .rules import USE_PREFIX, cpu_shares, is_on, stated_threads, usable_cpus, who

_ENOUGH_BYTES = 32 << 20  # less is an interpreter's own, wherever it lies
_MPI_LOCAL_SIZES = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")


class _Running(Record):
    rank: Observed
    activity: Activity
    share: int  # how many CPUs it has, counting those that it shares in part


def _who(running: Sequence[_Running]) -> str:
    return who(one.rank for one in running)


def examine(node: Node) -> list[Finding]:
    shares = zip(node.ranks, cpu_shares(node), strict=True)
    running = [_Running(r, r.activity, max(1, int(share))) for r, share in shares if r.activity]
    checks = (_far_memory, _crowds, _one_thread, _displaced)
    return [finding for check in checks for finding in check(node, running)]


def _far_memory(node: Node, running: list[_Running]) -> Iterator[Finding]:
    machine, topology = node.machine, Topology(node.machine)
    far, least = [], 1.0
    for rank, activity, _ in running:
        home = rules.homes([rank]) or topology.numa_of(rank.cpus)
        # A superchip shows its GPU's own memory as NUMA nodes without CPUs, which are left out.
        pages = activity.pages
        if machine.devices:
            pages = {number: size for number, size in pages.items() if number in topology.cores_in}
        total = sum(pages.values())
        near = sum(size for number, size in pages.items() if number in home)
        has_memory = any(numa.has_memory for numa in machine.numa if numa.id in home)
        if has_memory and total >= _ENOUGH_BYTES and near < total / 2:
            far.append(rank)
            least = min(least, near / total)
    if far:
        target = "the device" if far[0].devices else "the CPUs"
        evidence = f"only {least:.0%} of the memory of {who(far)} is next to {target}"
        how = "add `--memory preferred` to rankbind run" if node.has_prefix else USE_PREFIX
        fix = f"bind before allocating: {how}"
        if any(one.activity.bound_numa for one in running):
            fix = "drop the `--membind` that forces it there"
        yield Finding("far-memory", evidence, fix)


def _crowds(node: Node, running: list[_Running]) -> Iterator[Finding]:
    if crowded := [one for one in running if one.activity.workers > one.share]:
        _, activity, share = crowded[0]
        workers = count(activity.workers, "worker")
        evidence = f"{workers} share {count(share, 'CPU')} in {_who(crowded)}"
        fix = f"set the DataLoader's `num_workers={share - 1}`"
        yield Finding("too-many-workers", evidence, fix)
    stated = stated_threads(node.variables) or 0
    busy = [one for one in running if one.activity.runnable > one.share + 0.7]
    if busy and stated <= busy[0].share:  # otherwise `rules.py` blames OMP_NUM_THREADS
        _, activity, share = busy[0]
        evidence = (
            f"{activity.runnable:.0f} threads want {count(share, 'CPU')} in {_who(busy)}, "
            f"and wait {activity.waiting:.0%} of the time"
        )
        fix = f"set `OMP_NUM_THREADS={share}`"
        if stated:
            fix = f"remove torch.set_num_threads, or pass it {share}"
        yield Finding("too-many-threads", evidence, fix)


def _one_thread(node: Node, running: list[_Running]) -> Iterator[Finding]:
    variables, stated = node.variables, stated_threads(node.variables)
    by_mpi = next((name for name in _MPI_LOCAL_SIZES if name in variables and stated is None), None)
    topology, lonely, spare = Topology(node.machine), [], []
    for rank, activity, share in running:
        cpus = usable_cpus(rank)
        cores = share * len(topology.cores(cpus)) // len(cpus) - activity.workers
        is_limited = stated == 1 or (by_mpi and activity.uses_torch)
        if is_limited and not rank.devices and cores > 1 and 0.7 < activity.runnable < 1.3:
            lonely.append(rank)
            spare.append(cores)
    if lonely and not node.visible_devices:
        cause = shown(by_mpi, variables[by_mpi]) if by_mpi else "OMP_NUM_THREADS=1"
        what = f"one thread is busy on {min(spare)} cores in {who(lonely)}"
        evidence = f"{what}: {cause} makes torch use only one"
        yield Finding("one-thread", evidence, f"set `OMP_NUM_THREADS={min(spare)}`")


def _displaced(node: Node, running: list[_Running]) -> Iterator[Finding]:
    if is_on(node.variables, "OMP_PROC_BIND"):
        topology = Topology(node.machine)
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
    if escaped := [one for one in running if one.activity.stray_threads]:
        strays = count(sum(one.activity.stray_threads for one in escaped), "thread")
        evidence = f"{_who(escaped)}: {strays} at work may run outside the main thread's CPUs"
        yield Finding("escaped-threads", evidence, _keep_threads(node, escaped))
    for rank, activity, _ in running:
        if activity.planned_cpus and activity.planned_cpus != rank.cpus:
            planned, now = format_list(activity.planned_cpus), format_list(rank.cpus)
            evidence = (
                f"rankbind bound local rank {rank.local_rank} to CPUs {planned}, "
                f"but something has since moved it to {now}"
            )
            fix = "remove the other binder, or add `--bind off` to rankbind run"
            yield Finding("two-binders", evidence, fix)
            return


def _keep_threads(node: Node, escaped: list[_Running]) -> str:
    if is_on(node.variables, "NCCL_IGNORE_CPU_AFFINITY"):
        return "unset `NCCL_IGNORE_CPU_AFFINITY`"
    for device in (device for one in escaped for device in one.rank.devices):
        if (vendor := vendors.find(device.vendor)) and vendor.threads_fix:
            return vendor.threads_fix
    fix = "remove the script's sched_setaffinity"
    return fix if node.has_prefix else f"{fix} and {USE_PREFIX}"


def crowded_by_other_jobs(node: Node, others: Sequence[Observed]) -> Finding | None:
    """`others` are the ranks of this host's other jobs."""
    rivals = [rank for rank in others if rank.activity and is_busy(rank.activity)]
    topology, everyone = Topology(node.machine), node._replace(ranks=(*node.ranks, *rivals))
    idle = len(node.machine.cores) - len(topology.cores(rules.cpus_of(everyone.ranks)))
    shares = zip(node.ranks, cpu_shares(node), cpu_shares(everyone), strict=False)
    crowded = []
    for rank, alone, together in shares:
        cpus = usable_cpus(rank)
        if together < len(cpus) / max(1, len(topology.cores(cpus))) <= alone:  # a core's worth
            crowded.append(rank)
    if not crowded or not idle:
        return None
    evidence = f"{who(crowded)} and another job share {rules.cpus_named(rules.cpus_of(crowded))}"
    if rules.is_partial(node):  # the unused cores may be a third job's
        fix = "have the scheduler bind each job to its own CPUs, or ask for whole nodes"
        return Finding("shared-cpus", evidence, fix)
    evidence += f", while the jobs leave {count(idle, 'core')} of the node unused"
    launcher, fix = rows.find(node.launcher), "start the jobs on different CPUs"
    if launcher.starts_at_core_zero:
        fix = f"{launcher.more_cpus.format(cores=1)}, in each job"
    return Finding("shared-cpus", evidence, fix)


def throttled(node: Node, quota: float, share: float) -> Finding | None:
    """`share` is that of the quota's periods in which it ran out."""
    if share < 0.25:
        return None
    threads = max(1, int(quota / len(node.ranks)))
    evidence = f"the cgroup's quota of {quota:g} CPUs ran out in {share:.0%} of its periods"
    fix = f"raise the CPU limit, or set `OMP_NUM_THREADS={threads}` and use fewer workers"
    return Finding("throttled", evidence, fix)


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
            fix = "use numactl's `--preferred`, not `--membind`"
            if node.has_prefix:
                fix = "use `--memory preferred`"
            return Finding("memory-limit", evidence, fix)
    return None


def is_busy(activity: Activity) -> bool:
    return activity.runnable > 0.5
