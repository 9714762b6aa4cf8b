"""The policies. Each starts from the exclusive deal, and widens or narrows a rank's share."""

from __future__ import annotations

from ..base.records import TYPE_CHECKING
from .deal import HIDDEN, Want, deal
from .model import homes

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from ..machine.model import Core, Device, Seen
    from .topology import Topology


def apply(
    topology: Topology,
    pool: frozenset[int],
    devices: Mapping[int, tuple[Seen, ...]],
    hidden: Sequence[Device],
    policy: str,
) -> dict[int, frozenset[int]]:
    """CPUs for the ranks that `devices` lists. Each of `hidden` keeps a share for its user."""
    wants = [Want((device.order, HIDDEN), HIDDEN, device.numa) for device in hidden]
    for rank, own in devices.items():
        known = [seen.device for seen in own if seen.device]
        wants += [Want((device.order, rank), rank, device.numa) for device in known]
        if not known:
            wants.append(Want((0, rank), rank, ()))
    dealt = deal(topology, pool, wants, spread=policy == "spread")
    if policy in ("exclusive", "spread"):
        return dealt
    regions: dict[object, set[int]] = {}
    for core in topology.cores(pool):
        regions.setdefault(_region(core, policy), set()).update(pool.intersection(core.cpus))
    held = topology.nodes(pool)
    for rank, share in dealt.items():
        cores = topology.cores(share)
        if policy == "core-complex":
            cores = _largest_caches(cores, max(1, len(devices[rank])))
        elif home := homes(devices[rank]) & held:  # a shared region has room for all
            cores = [core for node in home for core in topology.cores_in[node]]
        names = {_region(core, policy) for core in cores}
        dealt[rank] = frozenset().union(*(regions.get(name, ()) for name in names))
    return dealt


def _region(core: Core, policy: str) -> object:
    if policy == "core-complex":
        return core.numa, core.l3  # one L3 may span several NUMA nodes
    return core.socket if policy == "socket" else core.numa


def _largest_caches(cores: list[Core], count: int) -> list[Core]:
    """A core from each of the L3 groups that hold most of a share, on as many nodes as may be."""
    groups: dict[tuple[int | None, int], list[Core]] = {}
    for core in cores:
        groups.setdefault((core.numa, core.l3), []).append(core)
    by_size = [group[0] for group in sorted(groups.values(), key=len, reverse=True)]
    one_per_node = {core.numa: core for core in reversed(by_size)}.values()
    return sorted(by_size, key=lambda core: core not in one_per_node)[:count]
