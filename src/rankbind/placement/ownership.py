"""Which CPUs are ours: what to keep of the inherited masks, and who else has a claim on them."""

from __future__ import annotations

from ..base.hints import Sequence
from ..machine.model import Device, Seen, grouped
from .devices import viewers
from .model import Seat, homes
from .topology import Topology

_WHOLE_NODE = 0.8  # of the cores: sites keep up to one in eight for the system
_WHOLE_NUMA = 0.75
_SHARED_BELOW = 0.5  # a limit below this share of the mask means that others use the rest

ACTIONS = {
    "off": "binding is off",
    "force": "planned over the whole cpuset",
    "asked": "kept the requested binding",
    "default": "replaced the launcher's default binding",
    "divide": "divided the job's CPUs",
    "near": "kept the launcher's masks",
    "far": "dealt the launcher's masks again, as they were far from the devices",
    "unsure": "kept the inherited masks",
    "unlocated": "kept the inherited masks, as only --device-numa can locate the {accelerator}",
}
KEEPING = ("off", "near", "unsure", "unlocated")  # the choices that leave each rank its mask


def decide(
    topology: Topology,
    seats: Sequence[Seat],
    devices: Sequence[tuple[Seen, ...]],
    bind: str,
    unlocated: bool,
) -> tuple[str, dict[frozenset[int], list[int]]]:
    """A key of ACTIONS, and each pool of CPUs with the ranks that have it.

    `unlocated` says that the ranks use accelerators whose places we cannot learn.
    """
    everyone = list(range(len(seats)))
    masks = grouped(everyone, lambda rank: seats[rank].mask)
    if bind == "off":
        return "off", masks
    cpusets = grouped(everyone, lambda rank: seats[rank].cpuset)
    if bind == "force":
        return "force", cpusets
    if unlocated:
        return "unlocated", masks
    if any(seat.intent == "asked" for seat in seats):
        return "asked", masks
    wider = seats[0].launcher_mask & seats[0].cpuset
    is_default = all(seat.intent == "default" for seat in seats) and len(cpusets) == 1
    if is_default and wider and all(_has_default_shape(topology, mask, wider) for mask in masks):
        return "divide" if list(masks) == [wider] else "default", {wider: everyone}
    if len(masks) == 1:
        return "divide", masks
    if not are_disjoint([seat.mask for seat in seats]):
        return "unsure", masks
    union = frozenset().union(*masks)
    if not _some_rank_is_far(topology, seats, devices, union):
        return "near", masks
    # Masks that split cores between them could not be dealt again without a rank losing some.
    share_cores = sum(len(topology.cores(mask)) for mask in masks) > len(topology.cores(union))
    if len(cpusets) > 1 or share_cores:
        return "unsure", masks
    return "far", {union: everyone}


def are_disjoint(masks: Sequence[frozenset[int]]) -> bool:
    taken: set[int] = set()
    for mask in masks:
        if not taken.isdisjoint(mask):
            return False
        taken |= mask
    return True


def _has_default_shape(topology: Topology, mask: frozenset[int], wider: frozenset[int]) -> bool:
    """Open MPI gives one core or whole NUMA nodes. Anything else is a wrapper's doing."""
    if len(topology.cores(mask)) == 1 or mask == wider:
        return True
    cores = (core for numa in topology.numa_of(mask) for core in topology.cores_in[numa])
    return all(mask.issuperset(wider.intersection(core.cpus)) for core in cores)


def _some_rank_is_far(
    topology: Topology,
    seats: Sequence[Seat],
    devices: Sequence[tuple[Seen, ...]],
    union: frozenset[int],
) -> bool:
    """Whether dealing again would help. A mask that also has an idle NUMA node is not far."""
    held = topology.numa_of(union)
    wanted = {numa for own in devices for numa in homes(own)}
    for seat, own in zip(seats, devices, strict=True):
        home, used = homes(own), topology.numa_of(seat.mask)
        if home & held and (not home & used or (used - home) & wanted):
            return True
    return False


def whole_numa(topology: Topology, cpus: frozenset[int]) -> set[int | None]:
    """The NUMA nodes that the job has to itself. Empty unless the job has most of the host."""
    held = {numa: len(cores) for numa, cores in topology.domains(cpus).items()}
    if sum(held.values()) < _WHOLE_NODE * len(topology.machine.cores):
        return set()
    return {numa for numa, n in held.items() if n >= _WHOLE_NUMA * len(topology.cores_in[numa])}


def unenforced_limit(
    topology: Topology, cpus: frozenset[int], granted: int | None
) -> tuple[float, str] | None:
    """How many of these CPUs the job may keep busy, and why, if that is only a small part."""
    limits = []
    if quota := topology.machine.cpu_quota:
        limits.append((quota, "quota"))
    # Some schedulers count cores, not CPUs.
    if granted and granted < len(topology.cores(cpus)):
        limits.append((granted, "grant"))
    return min((limit for limit in limits if limit[0] <= _SHARED_BELOW * len(cpus)), default=None)


def hidden_devices(topology: Topology, seats: Sequence[Seat]) -> list[Device]:
    """The devices of our vendor that no rank sees."""
    seen = [entry.device for view in viewers(seats) for entry in view]
    if not all(seen):
        return []
    visible = {(device.vendor, device.order) for device in seen if device}
    vendors = {vendor for vendor, _ in visible}
    return [
        device
        for device in topology.machine.devices
        if device.vendor in vendors
        and (device.vendor, device.order) not in visible
        and not device.integrated
    ]
