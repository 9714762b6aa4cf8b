"""A machine indexed for planning, so that work grows with a mask and not with the machine."""

from __future__ import annotations

from ..base.records import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterable

    from ..machine.model import Core, Machine

    Domains = dict[int | None, list[Core]]


class Topology:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.core_of = machine.cores_by_cpu()
        self.cores_in: dict[int | None, list[Core]] = {}
        for core in machine.cores:
            self.cores_in.setdefault(core.numa, []).append(core)

    def cores(self, cpus: Iterable[int]) -> list[Core]:
        """The whole cores that these CPUs touch, by lowest CPU."""
        firsts = {self.core_of[cpu].cpus[0] for cpu in cpus if cpu in self.core_of}
        return [self.core_of[cpu] for cpu in sorted(firsts)]

    def nodes(self, cpus: Iterable[int]) -> set[int | None]:
        return {self.core_of[cpu].numa for cpu in cpus if cpu in self.core_of}

    def domains(self, cpus: frozenset[int]) -> Domains:
        """The cores of each NUMA node, cut down to `cpus`, with L3 groups kept together."""
        groups: dict[tuple[int | None, int, int], list[Core]] = {}
        for core in self.cores(cpus):
            if not cpus.issuperset(core.cpus):
                core = core._replace(cpus=tuple(cpu for cpu in core.cpus if cpu in cpus))
            groups.setdefault((core.numa, core.socket, core.l3), []).append(core)
        domains: Domains = {}
        for (node, _, _), cores in groups.items():
            domains.setdefault(node, []).extend(cores)
        return domains

    def socket(self, node: int | None) -> int | None:
        return self.cores_in[node][0].socket if node in self.cores_in else None

    def remoteness(self, homes: Iterable[int | None], node: int | None) -> tuple[int, bool]:
        """A sort key: by the firmware's distance, then by socket."""
        return min(
            (self.machine.distance(home, node), self.socket(home) != self.socket(node))
            for home in homes
        )
