"""Rules that need only masks, devices and variables. Pure."""

from __future__ import annotations

from .. import flags
from ..base.cpulist import format_list
from ..base.hints import Iterable, Iterator, Mapping
from ..base.text import count, shown, whole_number
from ..launchers import rows
from ..placement.topology import Topology, share_out
from .catalogue import Finding
from .observations import Node, Observed

USE_PREFIX = "start the command with `rankbind run`"
_TENSOR_PARALLEL_HINTS = ("NVTE_", "UB_SKIPMC", "CUDA_DEVICE_MAX_CONNECTIONS")


def who(ranks: Iterable[Observed]) -> str:
    numbers = {rank.local_rank for rank in ranks}
    return f"local {'ranks' if len(numbers) > 1 else 'rank'} {format_list(numbers)}"


def usable_cpus(rank: Observed) -> frozenset[int]:
    return rank.activity.thread_cpus if rank.activity else rank.cpus


def cpu_shares(node: Node) -> list[float]:
    """How many CPUs each rank has, counting a CPU that N ranks share as 1/N."""
    masks = list(map(usable_cpus, node.ranks))
    share_of = share_out(masks)
    return [share_of[mask] for mask in masks]


def is_on(variables: Mapping[str, str], name: str) -> bool:
    return variables.get(name, "").lower() not in ("", "0", "false", "no", "off")


def stated_threads(variables: Mapping[str, str]) -> int | None:
    return whole_number(variables.get("OMP_NUM_THREADS", "").partition(",")[0])


def examine(node: Node) -> list[Finding]:
    topology = Topology(node.machine)
    return [
        *_too_few_cpus(node, topology),
        # A rank on the wrong device is far from it too, and needs the device changed.
        *(list(_shared_device(node)) or _far_cpus(node, topology)),
        *_too_many_threads(node),
        *_other_binders(node),
        *_small_quota(node),
    ]


def is_partial(node: Node) -> bool:
    """Whether the rest of the node may be other jobs'."""
    return node.granted_cpus is not None and node.granted_cpus < len(node.machine.cpus)


def own_cores(node: Node) -> int:
    """How many cores are the job's to use."""
    cores = len(node.machine.cores)
    if node.granted_cpus is None:
        return cores
    return max(1, min(cores, node.granted_cpus * cores // len(node.machine.cpus)))


def cpus_named(cpus: frozenset[int]) -> str:
    return f"{'CPUs' if len(cpus) > 1 else 'CPU'} {format_list(cpus)}"


def cpus_of(ranks: Iterable[Observed]) -> frozenset[int]:
    return frozenset().union(*map(usable_cpus, ranks))


def _crowded(node: Node) -> list[Observed]:
    """Ranks with less than one CPU of their own."""
    return [rank for rank, share in zip(node.ranks, cpu_shares(node), strict=True) if share < 1]


def _main_threads(node: Node) -> Node:
    """Narrow busy ranks to their main threads' CPUs, which they share wherever helpers run."""
    if is_on(node.variables, "OMP_PROC_BIND"):  # a pinned main thread hides the rank's mask
        return node
    ranks = (
        rank._replace(activity=None) if rank.activity and rank.activity.main_is_busy else rank
        for rank in node.ranks
    )
    return node._replace(ranks=tuple(ranks))


def _more_cpus(node: Node, idle: int) -> str:
    """The fix for ranks with too few CPUs. `idle` counts the job's cores that no rank uses."""
    launcher = rows.find(node.launcher)

    def ask_for(cores: int) -> str:
        return launcher.more_cpus.format(cores=max(1, cores // node.tasks))

    if node.unused_cpus:
        return "add `--policy spread` to rankbind run"
    cores = fair_share = len(node.machine.cores)
    devices = {device for rank in node.ranks for device in rank.devices}
    if devices and node.machine.devices:
        fair_share = cores * len(devices) // len(node.machine.devices)
    if not is_partial(node):
        return ask_for(fair_share)
    if idle and launcher.asks_scheduler:
        return ask_for(own_cores(node))
    if idle:  # merely lifting the launcher's binding would let the ranks onto the whole node
        return "drop the launcher's binding flags" if node.has_prefix else USE_PREFIX
    if not launcher.asks_scheduler:
        return "ask the scheduler for more CPUs, or start fewer ranks"
    wanted = fair_share if devices else min(cores, 2 * len(node.ranks))
    return f"ask the scheduler for more: {ask_for(wanted)}"


def _too_few_cpus(node: Node, topology: Topology) -> Iterator[Finding]:
    if not _crowded(node) and _crowded(_main_threads(node)):
        node = _main_threads(node)
    used = cpus_of(node.ranks)
    idle = max(0, own_cores(node) - len(topology.cores(used)))
    fix = _more_cpus(node, idle)
    context = ""
    if idle:
        whose = "its allocation" if is_partial(node) else "the node"
        context = f", while the job leaves {count(idle, 'core')} of {whose} unused"
    elif is_partial(node):
        context = ", and the job was granted no more CPUs"
    if crowded := _crowded(node):
        if not context and len(used) < len(node.ranks):
            fix = f"start at most {count(len(used), 'rank')} on a node"
        evidence = f"{who(crowded)} share {cpus_named(cpus_of(crowded))}{context}"
        yield Finding("shared-cpus", evidence, fix)
        return
    narrow = [rank for rank in node.ranks if len(topology.cores(usable_cpus(rank))) == 1]
    # By default, a scheduler's own launcher asks for one core for each task.
    by_default = not idle and is_partial(node) and rows.find(node.launcher).asks_scheduler
    could_ask = by_default and len(node.machine.cores) >= 2 * len(narrow)
    if not narrow or node.deliberate or not (idle >= len(narrow) or could_ask):
        return
    held = len(topology.cores(cpus_of(narrow)))
    if held < len(narrow):  # some ranks sit on the hardware threads of one core
        yield Finding("shared-cpus", f"{who(narrow)} share {count(held, 'core')}{context}", fix)
    else:
        verb = "have one core each" if len(narrow) > 1 else "has one core"
        yield Finding("one-core", f"{who(narrow)} {verb}{context}", fix)


def homes(ranks: Iterable[Observed]) -> set[int]:
    """The NUMA nodes of the ranks' devices."""
    return {numa for rank in ranks for device in rank.devices for numa in device.numa}


def _far_cpus(node: Node, topology: Topology) -> Iterator[Finding]:
    far, floating = [], []
    wanted = homes(node.ranks)
    for rank in node.ranks:
        home = homes([rank]) & topology.cores_in.keys()
        actual = topology.numa_of(rank.cpus)
        if home and not home & actual:
            far.append(rank)
        elif home and (actual - home) & wanted and not node.has_prefix:
            floating.append(rank)
    far = [rank for rank in far if not _near_cores_are_taken(node, rank, topology)]
    if far:
        first = far[0]
        device = next(device for device in first.devices if device.numa)
        evidence = (
            f"no CPU of {who(far)} is next to the device (local rank {first.local_rank}: CPUs "
            f"{format_list(first.cpus)}, device {device.pci} on NUMA {format_list(device.numa)})"
        )
        yield Finding("far-cpus", evidence, _nearer_cpus(node, far))
    elif floating:
        evidence = f"{who(floating)} may run on NUMA nodes far from the device"
        yield Finding("far-cpus", evidence, USE_PREFIX)


def _near_cores_are_taken(node: Node, rank: Observed, topology: Topology) -> bool:
    """Whether more ranks want the cores next to this device than exist, so no fix would help."""
    home = homes([rank])
    rivals = sum(homes([other]) == home for other in node.ranks)
    near = topology.cores(node.machine.cpus_of(home))
    return node.has_prefix and not node.deliberate and len(near) < rivals


def _nearer_cpus(node: Node, far: list[Observed]) -> str:
    launcher = rows.find(node.launcher)
    near = node.machine.cpus_of(homes(far))
    holds_near = any(rank.cpus & near for rank in node.ranks)
    if not node.has_prefix and (holds_near or not is_partial(node)):
        return USE_PREFIX
    if not is_partial(node):
        forcing = "drop the launcher's binding flags, or add `--bind force` to rankbind run"
        return forcing if node.deliberate else launcher.near_cpus
    fix = launcher.near_cpus
    # On a shared node, `--bind force` could take another job's CPUs.
    if not launcher.asks_scheduler or "--bind force" in fix:
        fix = "ask the scheduler for CPUs on the device's NUMA node, or for whole nodes"
    if holds_near and node.deliberate:
        return f"drop the launcher's binding flags, if any, or {fix}"
    return fix


def _shared_device(node: Node) -> Iterator[Finding]:
    users: dict[tuple[str, int], list[Observed]] = {}
    for rank in node.ranks:
        for device in rank.devices:
            users.setdefault((device.pci, device.part), []).append(rank)
    idle = [device for device in node.visible_devices if (device.pci, device.part) not in users]
    fix = "select the device by RANKBIND_DEVICE_INDEX, or add `--isolate-device` to rankbind run"
    for (pci, _), ranks in users.items():
        if len(ranks) > 1 and idle:
            evidence = f"{who(ranks)} use the device {pci}, while {idle[0].pci} is unused"
            yield Finding("shared-device", evidence, fix)
            return


def _too_many_threads(node: Node) -> Iterator[Finding]:
    threads = stated_threads(node.variables) or 0
    shares = [max(1, int(share)) for share in cpu_shares(node)]
    crowded = [rank for rank, share in zip(node.ranks, shares, strict=True) if threads > share]
    if crowded:
        cpus = "is 1 CPU" if min(shares) == 1 else f"are {min(shares)} CPUs"
        whom = f"each of {who(crowded)}" if len(crowded) > 1 else who(crowded)
        evidence = f"OMP_NUM_THREADS={threads}, but there {cpus} for {whom}"
        yield Finding("too-many-threads", evidence, f"set `OMP_NUM_THREADS={min(shares)}`")


def _other_binders(node: Node) -> Iterator[Finding]:
    variables = node.variables
    running = any(rank.activity for rank in node.ranks)
    squeezes = is_on(variables, "OMP_PROC_BIND")
    if squeezes and not running and any(len(rank.cpus) > 1 for rank in node.ranks):
        setting = shown("OMP_PROC_BIND", variables["OMP_PROC_BIND"])
        evidence = f"with {setting}, importing torch pins the main thread"
        yield Finding("proc-bind", evidence, "set `OMP_PROC_BIND=false`")
    bound = node.has_prefix or len({rank.cpus for rank in node.ranks}) > 1
    for name in ("ACCELERATE_CPU_AFFINITY", "NVTE_DOPIN", "GOMP_CPU_AFFINITY"):
        if bound and is_on(variables, name):
            evidence = f"the ranks are bound, and {shown(name, variables[name])} binds them again"
            yield Finding("two-binders", evidence, f"unset `{name}`")


def _small_quota(node: Node) -> Iterator[Finding]:
    quota = node.machine.cpu_quota
    if quota and quota < len(node.ranks):
        evidence = f"{count(len(node.ranks), 'rank')} have a cgroup quota of {quota:g} CPUs in all"
        yield Finding("throttled", evidence, f"raise the CPU limit to at least {len(node.ranks)}")


def unknown_variables(variables: Mapping[str, str]) -> list[Finding]:
    findings = []
    for name, meant in flags.unknown_variables(variables).items():
        evidence = f"{name} is not one of rankbind's variables"
        fix = f"use `{meant}`" if meant else "unset it"
        findings.append(Finding("unknown-variable", evidence, fix))
    return findings


def forgot_srun(variables: Mapping[str, str], is_no_task: bool = False) -> Finding | None:
    """For a process that runs alone. With `is_no_task`, srun is known not to have started it."""
    # The script of a job that a task has submitted inherits that task's step.
    is_resubmitted = is_no_task and variables.get("ENVIRONMENT") == "BATCH"
    if "SLURM_PROCID" not in variables or ("SLURM_STEP_ID" in variables and not is_resubmitted):
        return None  # not a batch script
    for name in ("SLURM_NTASKS", "SLURM_JOB_NUM_NODES"):
        if (whole_number(variables.get(name, "")) or 0) > 1:
            setting = shown(name, variables[name])
            evidence = f"the batch script has {setting}, but runs the command directly"
            return Finding("forgot-srun", evidence, "put `srun` before the command")
    return None


def cyclic_order(
    launcher: str, variables: Mapping[str, str], words: Iterable[str]
) -> Finding | None:
    """For a job whose nodes' ranks are not consecutive. `words` are its arguments and modules."""
    hints = [name for name in variables if name.startswith(_TENSOR_PARALLEL_HINTS)]
    hints += [
        word
        for word in words
        if word in ("transformer_engine", "megatron")
        or (word.startswith("--") and "tensor" in word and "parallel" in word)
    ]
    if not hints:
        return None
    evidence = f"ranks alternate between nodes, and {hints[0]} suggests tensor parallelism"
    return Finding("cyclic-order", evidence, rows.find(launcher).consecutive)
