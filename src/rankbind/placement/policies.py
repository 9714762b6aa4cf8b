"""The policies. Each starts from the deal by locality, and widens or narrows a rank's share."""

from __future__ import annotations

from ..base.hints import Callable, Mapping, Record, Sequence
from ..machine.model import Core, Device, Seen, cpus_in, grouped
from .deal import Want, deal
from .model import homes
from .topology import Domains, Topology

# For the policies that give whole regions: what the cores of one region have in common.
_REGIONS: dict[str, Callable[[Core], object]] = {
    "numa": lambda core: core.numa,
    "socket": lambda core: core.socket,
    "core-complex": lambda core: (core.numa, core.l3),  # one L3 may span several NUMA nodes
}


class Pool(Record):
    """Cores, and the ranks that divide them."""

    domains: Domains
    devices: Mapping[int, tuple[Seen, ...]]  # of each rank
    floors: Mapping[int, int]  # the fewest cores that each rank may be left with
    hidden: Sequence[Device]  # devices that no rank sees; a share is left for each one's user
    extent: str  # "whole" node, "part" of one, or a host "shared" with no cpuset between its users


def apply(topology: Topology, pool: Pool, policy: str) -> tuple[dict[int, frozenset[int]], bool]:
    """Each rank's CPUs, and whether locality alone would have left some with too few."""
    wants = [Want(device.order, -1 - n, device.numa) for n, device in enumerate(pool.hidden)]
    for rank, own in pool.devices.items():
        known = [seen.device for seen in own if seen.device]
        wants += [Want(device.order, rank, device.numa) for device in known] or [Want(0, rank, ())]
    dealt = deal(topology, pool.domains, wants, spread=policy == "spread")
    if policy not in ("exclusive", "spread"):
        return _regions(topology, pool, dealt, policy), False
    cores, by_count = sum(map(len, pool.domains.values())), False
    if len(dealt) <= cores:
        near = {rank: len(topology.cores(cpus)) for rank, cpus in dealt.items()}
        floors = {want.rank: max(1, pool.floors.get(want.rank, 1)) for want in sorted(wants)}
        due = _fitted(_due(pool.extent, cores, near, wants), cores, floors)
        if by_count := any(near[rank] - due[rank] not in (0, 1) for rank in due):
            from . import borrow

            dealt = borrow.deal(topology, pool.domains, wants, due, pool.extent == "part")
    shares = {rank: dealt[rank] for rank in pool.devices}
    if pool.extent == "shared":  # the host's other users would pick the same few cores
        for rank, cpus in shares.items():
            shares[rank] = cpus_in(core for n in topology.numa_of(cpus) for core in pool.domains[n])
    return shares, by_count


def _due(extent: str, cores: int, near: dict[int, int], wants: Sequence[Want]) -> dict[int, int]:
    """How many cores each rank is due. Nearness decides which it gets, but must not starve it.

    `near` counts the cores that locality alone has given to each rank.
    """
    even = cores // len(near)
    if extent == "part":
        return dict.fromkeys(near, even)
    if extent == "shared":  # more than the floor is of no use: the job may keep only so many busy
        return near
    # On a whole node a rank keeps its near cores, unless they are less than half the even share.
    starved = {rank for rank in near if 2 * near[rank] * len(near) < cores}
    # Ranks on one NUMA node are treated alike, though one may have had a core more.
    crowded = {want.home for want in wants if want.rank in starved and want.home}
    starved.update(want.rank for want in wants if want.home in crowded)
    return {rank: max(count, even) if rank in starved else count for rank, count in near.items()}


def _fitted(due: Mapping[int, int], cores: int, floors: Mapping[int, int]) -> dict[int, int]:
    """Raise each rank's count to its floor. If cores are then short, cut the largest counts."""
    counts = {rank: max(due[rank], floors[rank]) for rank in floors}
    if sum(counts.values()) <= cores:
        return counts
    # If not even the floors fit, as after --reserve, all ranks share the loss.
    fitted = dict(floors) if sum(floors.values()) <= cores else dict.fromkeys(floors, 1)
    spare, short = cores - sum(fitted.values()), list(fitted)
    while spare:
        short = [rank for rank in short if fitted[rank] < counts[rank]]
        fewest = min(fitted[rank] for rank in short)
        for rank in [rank for rank in short if fitted[rank] == fewest][:spare]:
            fitted[rank] += 1
            spare -= 1
    return fitted


def _regions(
    topology: Topology, pool: Pool, shares: Mapping[int, frozenset[int]], policy: str
) -> dict[int, frozenset[int]]:
    """The NUMA nodes, sockets or L3 groups of each rank."""
    domains, region = pool.domains, _REGIONS[policy]
    members = grouped((core for cores in domains.values() for core in cores), region)
    unions: dict[frozenset[object], frozenset[int]] = {}
    widened = {}
    for rank, devices in pool.devices.items():
        cores = topology.cores(shares[rank])
        if policy == "core-complex":
            cores = _largest_caches(cores, max(1, len(devices)))
        elif home := domains.keys() & homes(devices):  # ranks share it, so none is displaced
            cores = [core for numa in home for core in domains[numa]]
        names = frozenset(map(region, cores))
        if names not in unions:
            unions[names] = cpus_in(core for name in names for core in members[name])
        widened[rank] = unions[names]
    return widened


def _largest_caches(cores: list[Core], count: int) -> list[Core]:
    """One core from each of the `count` L3 groups that hold the most of these cores.

    The largest group of each NUMA node comes before the second largest of any.
    """
    groups = grouped(cores, _REGIONS["core-complex"])
    by_size = [group[0] for group in sorted(groups.values(), key=len, reverse=True)]
    one_per_numa = set({core.numa: core for core in reversed(by_size)}.values())
    return sorted(by_size, key=lambda core: core not in one_per_numa)[:count]
