"""The plan for a whole node, with a reason for each rank."""

from __future__ import annotations

from ..base.cpulist import format_list
from ..base.errors import RankbindError
from ..base.records import TYPE_CHECKING
from . import ownership, policies
from .devices import assign, viewers
from .model import Plan, Row, Seat, homes
from .topology import Topology

if TYPE_CHECKING:
    from collections.abc import Sequence

    from ..base.options import Options
    from ..machine.model import Device, Machine, Seen

_WHOLE = 0.8  # of the cores: sites keep up to one in eight for the system
_FAR_BELOW = 0.5  # a quota below this share of the mask means a shared host


def plan(
    machine: Machine, seats: Sequence[Seat], options: Options, unseen_ranks: bool = False
) -> Plan:
    """`unseen_ranks` says that other local ranks exist, on devices hidden from these."""
    topology = Topology(machine)
    devices = assign(seats, options.devices_per_rank)
    owned = ownership.decide(topology, seats, devices, options.bind)
    action = ownership.ACTIONS[owned.verdict]
    drives_all = len(seats) == 1 and len(devices[0]) > 1 and not options.devices_per_rank
    cpus: dict[int, frozenset[int]] = {}
    ours: set[int] = set()
    for pool, ranks in owned.pools.items():
        untouchable = owned.verdict == "off" or (owned.verdict == "asked" and len(ranks) == 1)
        pool = (
            pool if untouchable else _without_reserved(pool, options, strict=len(owned.pools) == 1)
        )
        ours |= pool
        if untouchable or owned.keeps or drives_all:
            cpus.update(dict.fromkeys(ranks, pool))
            continue
        policy = options.policy
        if policy != "socket" and (machine.cpu_quota or len(pool)) <= _FAR_BELOW * len(pool):
            policy = "numa"  # the host's other tenants would pick the same few cores
            note = f", no narrower than NUMA nodes under a quota of {machine.cpu_quota:g} CPUs"
            action = ownership.ACTIONS[owned.verdict] + note
        own = {rank: devices[rank] for rank in ranks}
        hidden: list[Device] = []
        if owned.verdict not in ("asked", "far"):
            hidden = _hidden_neighbours(topology, pool, seats, unseen_ranks)
        dealt = policies.apply(topology, pool, own, hidden, policy)
        shrinks = any(2 * len(dealt[rank]) < len(seats[rank].mask) for rank in ranks)
        if owned.verdict == "far" and policy == "exclusive" and shrinks:
            dealt = policies.apply(topology, pool, own, hidden, "spread")  # do no harm
        cpus.update(dealt)
    if owned.verdict == "asked" and len(owned.pools) < len(seats):
        action += ", divided among the ranks that share a mask"
    threads = _threads(topology, list(cpus.values()))
    moved = not owned.keeps and owned.verdict != "asked"
    rows = []
    for rank, own_devices in enumerate(devices):
        numa = tuple(sorted(node for node in topology.nodes(cpus[rank]) if node is not None))
        where = (
            "the only rank may drive every device"
            if drives_all
            else _where(own_devices, numa, moved)
        )
        reason = f"{action}; {where}" if where else action
        cores, share = threads[cpus[rank]]
        rows.append(Row(rank, cpus[rank], numa, cores, share, own_devices, reason))
    return Plan(tuple(rows), action, frozenset(ours), owned.verdict in ("off", "asked"))


def _without_reserved(pool: frozenset[int], options: Options, strict: bool) -> frozenset[int]:
    if pool <= options.reserve and strict:
        raise RankbindError(
            f"{options.source('reserve')}={format_list(options.reserve)} leaves none of the job's "
            f"CPUs, {format_list(pool)}",
            "reserve fewer, or ask the launcher for more",
        )
    return pool - options.reserve or pool if options.reserve else pool


def _hidden_neighbours(
    topology: Topology, pool: frozenset[int], seats: Sequence[Seat], unseen_ranks: bool
) -> list[Device]:
    """Devices that none of us sees, but whose users will want their share of these CPUs.

    Where a scheduler has cut our CPUs out of the node, those users have their own.
    """
    seen = [entry.device for view in viewers(seats) for entry in view]
    if not seen or not all(seen):
        return []
    visible = {(device.vendor, device.order) for device in seen if device}
    vendors = {vendor for vendor, _ in visible}
    hidden = [
        device
        for device in topology.machine.devices
        if device.vendor in vendors and (device.vendor, device.order) not in visible
    ]
    hidden = [device for device in hidden if not device.integrated]
    if unseen_ranks or not hidden:
        return hidden
    held = {node: len(cores) for node, cores in topology.domains(pool).items()}
    if sum(held.values()) < _WHOLE * len(topology.machine.cores):
        return []
    whole = {node for node, count in held.items() if count >= 0.75 * len(topology.cores_in[node])}
    return [device for device in hidden if whole.intersection(device.numa)]


def _threads(
    topology: Topology, masks: list[frozenset[int]]
) -> dict[frozenset[int], tuple[int, int]]:
    """For each mask its cores, and how many threads a rank can keep busy on them."""
    users: dict[frozenset[int], int] = {}
    for mask in masks:
        users[mask] = users.get(mask, 0) + 1
    cores = {mask: [core.cpus[0] for core in topology.cores(mask)] for mask in users}
    load: dict[int, int] = {}
    for mask, ranks in users.items():
        for core in cores[mask]:
            load[core] = load.get(core, 0) + ranks
    limit = (topology.machine.cpu_quota or float("inf")) / len(masks)
    return {
        mask: (len(own), max(1, int(min(limit, sum(1 / load[core] for core in own)) + 1e-6)))
        for mask, own in cores.items()
    }


def _where(devices: tuple[Seen, ...], numa: tuple[int, ...], moved: bool) -> str:
    home = homes(devices)
    if not devices:
        return f"dealt from NUMA {format_list(numa)}" if moved and numa else ""
    if not home:
        return "its device's locality is unknown" + ", so ranks are spread evenly" * moved
    if not home.intersection(numa):
        why = ", where no allowed core is free" * moved
        return f"far from its device on NUMA {format_list(home)}{why}"
    extra = set(numa) - home
    return "next to its device" + f", plus NUMA {format_list(extra)}" * bool(extra)


def memory_nodes(machine: Machine, row: Row) -> list[int]:
    """Where the rank's memory should lie: its own nodes, or the nearest that has any for us."""
    usable = [
        node.id for node in machine.numa if node.has_memory and node.id in machine.allowed_memory
    ]
    if own := [node for node in row.numa if node in usable]:
        return own
    usable.sort(
        key=lambda node: min((machine.distance(start, node) for start in row.numa), default=0)
    )
    return usable[:1]
