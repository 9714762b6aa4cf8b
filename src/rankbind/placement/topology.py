"""A machine indexed for planning, so that work grows with a mask and not with the machine."""

from __future__ import annotations

from ..base.hints import Any, Collection, Iterable, Sequence
from ..machine.model import LOCAL_DISTANCE, REMOTE_DISTANCE, Core, Machine, grouped

Domains = dict[int | None, list[Core]]


class Topology:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.core_of = {cpu: core for core in machine.cores for cpu in core.cpus}
        self._first_of = {cpu: core.cpus[0] for cpu, core in self.core_of.items()}
        self._domains: dict[frozenset[int], Domains] = {}
        self.cores_in: Domains = grouped(machine.cores, lambda core: core.numa)
        self._sockets = {numa: cores[0].socket for numa, cores in self.cores_in.items()}
        self._distances: dict[int | None, Any] = {numa.id: numa.distances for numa in machine.numa}

    def cores(self, cpus: Iterable[int]) -> list[Core]:
        """The whole cores that these CPUs touch, by lowest CPU."""
        first_of = self._first_of
        firsts = {first_of[cpu] for cpu in cpus if cpu in first_of}
        return [self.core_of[cpu] for cpu in sorted(firsts)]

    def numa_of(self, cpus: Iterable[int]) -> set[int | None]:
        return {self.core_of[cpu].numa for cpu in cpus if cpu in self.core_of}

    def domains(self, cpus: frozenset[int]) -> Domains:
        """The cores of each NUMA node, cut down to `cpus`, with L3 groups kept together."""
        if cpus in self._domains:
            return self._domains[cpus]
        groups: dict[tuple[int | None, int, int], list[Core]] = {}
        for core in self.cores(cpus):
            if not cpus.issuperset(core.cpus):
                core = core._replace(cpus=tuple(cpu for cpu in core.cpus if cpu in cpus))
            groups.setdefault((core.numa, core.socket, core.l3), []).append(core)
        domains = self._domains[cpus] = {}
        for (numa, _, _), cores in groups.items():
            domains.setdefault(numa, []).extend(cores)
        return domains

    def socket(self, numa: int | None) -> int | None:
        return self._sockets.get(numa)

    def distance(self, start: int | None, end: int | None) -> int:
        """The firmware's, or the kernel's default."""
        default = LOCAL_DISTANCE if start == end else REMOTE_DISTANCE
        return int(self._distances.get(start, {}).get(end, default))

    def remoteness(self, home: Collection[int | None], numa: int | None) -> tuple[bool, int]:
        """A sort key: the same socket before another, then by distance."""
        socket = self.socket(numa)
        return min((self.socket(own) != socket, self.distance(own, numa)) for own in home)

    def nearest_first(self, home: Collection[int], places: list[int | None]) -> list[int | None]:
        """Sort NUMA nodes by distance. A tie goes to the closer number, often the next die."""
        if not any(self._distances.get(own) for own in home):
            return places

        def key(numa: int | None) -> tuple[int, int]:
            return min((self.distance(own, numa), abs(own - (numa or 0))) for own in home)

        return sorted(places, key=key)


def share_out(masks: Sequence[frozenset[int]]) -> dict[frozenset[int], float]:
    """How many CPUs each of these ranks' masks is worth, counting one that N ranks share as 1/N."""
    alike = grouped(masks, lambda mask: mask)
    users: dict[int, int] = {}
    for mask, copies in alike.items():
        for cpu in mask:
            users[cpu] = users.get(cpu, 0) + len(copies)
    return {mask: sum(1 / users[cpu] for cpu in mask) + 1e-6 for mask in alike}  # against rounding
