"""The plan for a whole node, with a reason for each rank."""

from __future__ import annotations

from ..base.cpulist import format_list
from ..base.errors import RankbindError
from ..base.hints import Sequence
from ..base.options import Options
from ..base.text import count
from ..machine.model import Device, Machine, Seen
from . import ownership, policies
from .devices import assign
from .model import Plan, Row, Seat, homes
from .topology import Topology, share_out


class _Node:
    """The planning of one node: its ranks, their devices and which CPUs they own."""

    def __init__(
        self, machine: Machine, seats: Sequence[Seat], options: Options, unseen_ranks: int
    ) -> None:
        self.topology = Topology(machine)
        self.seats = seats
        self.options = options
        self.unseen_ranks = unseen_ranks
        self.devices = assign(seats, options.devices_per_rank)
        self.unlocated = _unlocated(machine, seats, options)
        self.choice, self.pools = ownership.decide(
            self.topology, seats, self.devices, options.bind, bool(self.unlocated)
        )
        self.granted = max(seat.granted_cpus or 0 for seat in seats) or None
        self.drives_all = (
            len(seats) == 1 and len(self.devices[0]) > 1 and not options.devices_per_rank
        )
        self.by_count: set[int] = set()  # the ranks of pools whose near cores were too few for some
        self.remark = ""
        # Each is a number of CPUs that all of the node's ranks together may keep busy.
        self.limits = [limit for limit in (machine.cpu_quota, self.granted) if limit]

    def usable(self, held: frozenset[int], ranks: Sequence[int]) -> frozenset[int]:
        """A pool without the reserved CPUs."""
        choice, options = self.choice, self.options
        if not options.reserve or choice == "off" or (choice == "asked" and len(ranks) == 1):
            return held
        if rest := held - options.reserve:
            return rest
        if len(self.pools) > 1:
            return held
        raise RankbindError(
            f"{options.source('reserve')}={format_list(options.reserve)} leaves none of the job's "
            f"CPUs, {format_list(held)}",
            "reserve fewer, or ask the launcher for more",
        )

    def divide(
        self, held: frozenset[int], cpus: frozenset[int], ranks: list[int]
    ) -> dict[int, frozenset[int]]:
        """Each rank's share of `cpus`, which is what `--reserve` has left of the pool `held`."""
        topology, choice, policy = self.topology, self.choice, self.options.policy
        is_own_request = choice == "asked" and len(ranks) == 1
        if choice in ownership.KEEPING or self.drives_all or is_own_request:
            return dict.fromkeys(ranks, cpus)
        whole_numa = ownership.whole_numa(topology, held)
        extent = "whole" if whole_numa == topology.cores_in.keys() else "part"
        hidden = []
        if choice not in ("asked", "far"):
            hidden = ownership.hidden_devices(topology, self.seats)
        if not self.unseen_ranks:
            # If we hold only part of a NUMA node, its hidden devices' users have other CPUs.
            hidden = [device for device in hidden if whole_numa.intersection(device.numa)]
        elif not whole_numa and len(hidden) > self.unseen_ranks:
            self.remark = ", shared with ranks whose devices are unknown"
            self.limits.append(len(topology.cores(cpus)))
            return dict.fromkeys(ranks, cpus)
        if extent == "whole":
            hidden += self._left_to_others()
        floors = self._floors(cpus, ranks)
        granted = None if choice == "force" else self.granted
        if policy != "socket" and (limit := ownership.unenforced_limit(topology, cpus, granted)):
            extent, amount = "shared", f"{limit[0]:g} CPU" + ("" if limit[0] == 1 else "s")
            floors = dict.fromkeys(ranks, int(-(-limit[0] // len(ranks))))
            self.remark = f", no narrower than NUMA nodes under a {limit[1]} of {amount}"
            policy = "numa" if policy == "numa" else "exclusive"
        devices = {rank: self.devices[rank] for rank in ranks}
        pool = policies.Pool(topology.domains(cpus), devices, floors, hidden, extent)
        dealt, by_count = policies.apply(topology, pool, policy)
        if by_count:
            self.by_count.update(ranks)
        return dealt

    def _left_to_others(self) -> list[Device]:
        """A node's only rank that is told to drive some of its devices leaves the rest."""
        if len(self.seats) > 1:
            return []
        rest = self.seats[0].devices[len(self.devices[0]) :]
        own = homes(self.devices[0])
        return [s.device for s in rest if s.device and not own.intersection(s.device.numa)]

    def _floors(self, cpus: frozenset[int], ranks: Sequence[int]) -> dict[int, int]:
        """The cores that each rank was given: a mask of its own, or a count."""
        masks = [self.seats[rank].mask for rank in ranks]
        separate = len(masks) > 1 and ownership.are_disjoint(masks)
        cores = len(self.topology.cores(cpus))
        floors = {}
        for rank, mask in zip(ranks, masks, strict=True):
            by_mask = len(self.topology.cores(mask & cpus)) if separate else 0
            by_count = -(-(self.seats[rank].task_cpus or 0) * cores // len(cpus))
            floors[rank] = by_mask if self.choice == "far" else max(by_mask, by_count)
        return floors


def plan(machine: Machine, seats: Sequence[Seat], options: Options, unseen_ranks: int = 0) -> Plan:
    """`unseen_ranks` counts the node's other ranks, on devices hidden from these."""
    node = _Node(machine, seats, options, unseen_ranks)
    choice, topology = node.choice, node.topology
    cpus: dict[int, frozenset[int]] = {}
    ours: set[int] = set()
    for held, ranks in node.pools.items():
        usable = node.usable(held, ranks)
        ours |= usable
        cpus |= node.divide(held, usable, ranks)
    moved = choice not in (*ownership.KEEPING, "asked")
    if choice == "far" and all(cpus[rank] == seat.mask for rank, seat in enumerate(seats)):
        choice = "near"  # as near as the job's CPUs allow
    action = ownership.ACTIONS[choice].format(accelerator=node.unlocated) + node.remark
    if choice == "asked" and len(node.pools) < len(seats):
        action += ", divided among the ranks that share a mask"
    limit = min(node.limits, default=float("inf")) / (len(seats) + unseen_ranks)
    masks = set(cpus.values())
    numa_of = {mask: topology.numa_of(mask) for mask in masks}
    # A core computes one thread at a time, so only its first CPU counts.
    cores = {mask: frozenset(core.cpus[0] for core in topology.cores(mask)) for mask in masks}
    share_of = share_out([cores[mask] for mask in cpus.values()])
    rows = []
    for rank, devices in enumerate(node.devices):
        mask, home = cpus[rank], homes(devices)
        numa = tuple(sorted(numa for numa in numa_of[mask] if numa is not None))
        borrowed = rank in node.by_count and bool(home) and not home.issuperset(numa)
        if node.drives_all:
            where = "the only rank may drive every device"
        elif borrowed:
            where = _borrowing(topology, mask, home)
        else:
            where = _where(devices, numa, moved)
        reason = f"{action}; {where}" if where else action
        threads = max(1, int(min(limit + 1e-6, share_of[cores[mask]])))
        rows.append(Row(rank, mask, numa, len(cores[mask]), threads, devices, reason, borrowed))
    return Plan(
        rows=tuple(rows),
        action=action,
        cpus=frozenset(ours),
        deliberate=choice in ("off", "asked"),
        unlocated=node.unlocated,
    )


def _unlocated(machine: Machine, seats: Sequence[Seat], options: Options) -> str:
    if options.device == "cpu" or not machine.driverless or any(seat.devices for seat in seats):
        return ""
    from ..machine.other_accelerators import unlocated

    return unlocated(machine)


def _borrowing(topology: Topology, cpus: frozenset[int], home: set[int]) -> str:
    cores = topology.cores(cpus)
    far = [core.numa for core in cores if core.numa not in home]
    lenders = format_list(numa for numa in far if numa is not None)
    borrows = f"borrows {count(len(far), 'core')} of NUMA {lenders} to make up its share"
    if len(far) == len(cores):
        return f"far from its device on NUMA {format_list(home)}; {borrows}"
    return f"next to its device, and {borrows}"


def _where(devices: tuple[Seen, ...], numa: tuple[int, ...], moved: bool) -> str:
    home = homes(devices)
    if not devices:
        return f"dealt from NUMA {format_list(numa)}" if moved and numa else ""
    if not home:
        unknown = "its device's locality is unknown"
        return f"{unknown}, so ranks are spread evenly" if moved else unknown
    if not home.intersection(numa):
        far = f"far from its device on NUMA {format_list(home)}"
        return f"{far}, where no allowed core is free" if moved else far
    if extra := set(numa) - home:
        return f"next to its device, plus NUMA {format_list(extra)}"
    return "next to its device"


def memory_numa(machine: Machine, row: Row) -> list[int]:
    """The rank's own NUMA nodes or, if they have no memory that it may use, the nearest one."""
    usable = [
        numa.id for numa in machine.numa if numa.has_memory and numa.id in machine.allowed_memory
    ]
    if own := [numa for numa in row.numa if numa in usable]:
        return own
    distance = Topology(machine).distance
    usable.sort(key=lambda end: min((distance(own, end) for own in row.numa), default=0))
    return usable[:1]
