"""A node's hardware, as plain data."""

from __future__ import annotations

from ..base.errors import RankbindError
from ..base.hints import Any, Callable, Iterable, Record, T

LOCAL_DISTANCE, REMOTE_DISTANCE = 10, 20  # the kernel's defaults
MAX_NUMA_NODES = 4096
MAX_DEVICES = 4096  # with the NICs


class Core(Record):
    cpus: tuple[int, ...]
    numa: int | None  # None for CPUs that the kernel gives to no NUMA node
    socket: int
    l3: int  # the lowest CPU that shares its last-level cache
    efficient: bool = False  # the smaller kind, on a hybrid processor


class Numa(Record):
    id: int
    has_memory: bool
    distances: dict[int, int]


class Device(Record):
    """What a framework counts as one device: a GPU, a die, a tile or a partition."""

    vendor: str
    pci: str  # empty if unknown
    numa: tuple[int, ...]  # empty if unknown
    order: int = 0  # its place in the runtime's order, whatever mask a process has
    part: int = 0  # which tile or partition of the PCI function
    bridges: tuple[str, ...] = ()  # from the root down
    model: str = ""
    uuid: str = ""
    number: int | None = None  # NVIDIA's minor, a render node's minor, Gaudi's module id
    reachable: bool = True  # false if a cgroup or a container hides it
    integrated: bool = False
    instances: int = 0  # its MIG instances
    driver: int = 0  # the driver's major version, where that matters and is known


class Nic(Record):
    name: str
    pci: str
    kind: str  # infiniband, efa, slingshot, roce or ethernet
    numa: tuple[int, ...]
    bridges: tuple[str, ...] = ()


class Machine(Record):
    cores: tuple[Core, ...]  # sorted by their lowest CPU
    numa: tuple[Numa, ...]
    allowed_cpus: frozenset[int]  # those that the cpuset allows
    allowed_memory: frozenset[int]
    devices: tuple[Device, ...] = ()  # in each vendor's runtime's order, before any mask
    nics: tuple[Nic, ...] = ()
    cpu_quota: float | None = None
    unordered_vendors: tuple[str, ...] = ()  # vendors whose devices' order is unknown
    driverless: tuple[str, ...] = ()  # descriptions of accelerators that we cannot number
    cpu_only: bool = False  # proven to have no accelerator of any kind
    assumed_orders: tuple[str, ...] = ()  # vendors whose devices' order is only a guess

    @property
    def cpus(self) -> frozenset[int]:
        return cpus_in(self.cores)

    def cpus_of(self, numa: Iterable[int | None]) -> frozenset[int]:
        wanted = set(numa)
        return cpus_in(core for core in self.cores if core.numa in wanted)


class Seen(Record):
    """A device as one process sees it."""

    number: int  # its index in the framework
    device: Device | None  # None if the order cannot be known
    selector: str  # the mask entry that picks it


class View(Record):
    """The devices that one process sees."""

    vendor: str = ""
    devices: tuple[Seen, ...] = ()
    doubt: str = ""  # why some of the devices cannot be identified
    one_at_a_time: bool = False  # the runtime gives a process only the first device in its mask


class Locality:
    """Finds the NUMA nodes next to a PCI device."""

    def __init__(self, cores: Iterable[Core]) -> None:
        self._numa_of = {core.cpus[0]: core.numa for core in cores if core.numa is not None}
        self.with_cpus = frozenset(self._numa_of.values())

    def of(self, near_cpus: Iterable[int], stated: int | None = None) -> tuple[int, ...]:
        """From the firmware's list of near CPUs and its `stated` NUMA node. Empty if unknown.

        Firmware that does not know where the device sits lists every CPU as near.
        """
        if stated is not None and stated in self.with_cpus:
            return (stated,)
        near = {self._numa_of[cpu] for cpu in near_cpus if cpu in self._numa_of}
        only_one = len(self.with_cpus) == 1
        if near and (only_one or len(near) < len(self.with_cpus)):
            return tuple(sorted(near))
        if stated is not None:
            return (stated,)  # that NUMA node has no CPUs; the plan then goes by distance
        return tuple(self.with_cpus) if only_one else ()


def cpus_in(cores: Iterable[Core]) -> frozenset[int]:
    return frozenset().union(*[core.cpus for core in cores])


def check_size(numa_nodes: int, devices: int) -> None:
    if numa_nodes > MAX_NUMA_NODES or devices > MAX_DEVICES:
        raise RankbindError(
            f"the machine is past the limit of {MAX_NUMA_NODES} NUMA nodes or {MAX_DEVICES} devices"
        )


def in_order(devices: Iterable[Device]) -> list[Device]:
    return [device._replace(order=order) for order, device in enumerate(devices)]


def grouped(items: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    """The items that have each key. Both stay in the order in which they came."""
    groups: dict[Any, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
