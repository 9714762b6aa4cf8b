"""Dealing a pool of CPUs: seat each rank on NUMA nodes, then split each node's cores."""

from __future__ import annotations

from ..base.records import TYPE_CHECKING, Record
from .split import blocks, split

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .topology import Domains, Topology


class Want(Record):
    """A share of cores, for one device of one rank, or for a rank without a device."""

    order: tuple[int, int]  # the device's physical order, then the rank
    rank: int  # HIDDEN for a device of someone else's
    home: tuple[int, ...]  # empty: anywhere


HIDDEN = -1


class _Table:
    def __init__(self, topology: Topology, domains: Domains, ranks: int) -> None:
        self.topology = topology
        self.domains = domains
        self.seated: dict[int | None, list[Want]] = {node: [] for node in domains}
        cpus = {node: sum(len(core.cpus) for core in cores) for node, cores in domains.items()}
        if ranks <= sum(map(len, domains.values())):
            self.size = {node: len(cores) for node, cores in domains.items()}
        else:
            depth = -(-ranks // sum(cpus.values()))
            self.size = {node: count * depth for node, count in cpus.items()}

    def has_room(self, node: int | None) -> bool:
        return len(self.seated[node]) < self.size[node]

    def seat_at_home(self, wants: Sequence[Want], home: tuple[int, ...]) -> Sequence[Want]:
        """Seat wants that share a home evenly over its nodes; return those that do not fit."""
        nodes = [node for node in self.domains if not home or node in home]
        counts, smallest = self._apportion(nodes, len(wants))
        if len(wants) < len(nodes) and not any(self.seated[node] for node in nodes):
            runs = blocks(nodes, len(wants))
            if min(sum(self.size[node] for node in run) for run in runs) >= smallest:
                for want, run in zip(wants, runs, strict=True):
                    for node in run:
                        self.seated[node].append(want)
                return []
        taken = 0
        for node in nodes:
            self.seated[node] += wants[taken : taken + counts[node]]
            taken += counts[node]
        return wants[taken:]

    def _apportion(
        self, nodes: list[int | None], wants: int
    ) -> tuple[dict[int | None, int], float]:
        """How many go to each node, so that the smallest share is largest; and that share."""
        offers = sorted(
            (-self.size[node] / sharers, sharers, position)
            for position, node in enumerate(nodes)
            for taken in [len(self.seated[node])]
            for sharers in range(taken + 1, min(self.size[node], taken + wants) + 1)
        )[:wants]
        counts = dict.fromkeys(nodes, 0)
        for _, _, position in offers:
            counts[nodes[position]] += 1
        return counts, -offers[-1][0] if offers else 0.0

    def seat_nearby(self, want: Want, homes: set[int]) -> None:
        def preference(node: int | None) -> tuple[tuple[int, bool], float]:
            share = self.size[node] / (len(self.seated[node]) + 1)
            return self.topology.remoteness(homes or [node], node), -share

        self.seated[min(filter(self.has_room, self.domains), key=preference)].append(want)

    def seat_if_spare(self, want: Want) -> None:
        spare = [
            n for n in want.home if n in self.domains and len(self.seated[n]) < len(self.domains[n])
        ]
        if spare:
            self.seated[min(spare, key=lambda node: len(self.seated[node]))].append(want)

    def lend_idle_nodes(self) -> None:
        """Give each empty node to the ranks of the same socket that have the fewest cores."""
        cores = {node: len(self.domains[node]) for node, wants in self.seated.items() if wants}
        position = {node: index for index, node in enumerate(self.domains)}
        for idle in [node for node in self.domains if node not in cores]:
            costs = [
                (
                    self.topology.socket(node) != self.topology.socket(idle),
                    count / len(self.seated[node]),
                    self.topology.remoteness([node], idle),
                    abs(position[node] - position[idle]),
                )
                for node, count in cores.items()
            ]
            lender = list(cores)[costs.index(min(costs))]
            self.seated[idle] = self.seated[lender][: len(self.domains[idle])]
            cores[lender] += len(self.domains[idle])


def deal(
    topology: Topology, pool: frozenset[int], wants: Sequence[Want], spread: bool
) -> dict[int, frozenset[int]]:
    """Each rank's CPUs. A rank's first want is always met; the rest only from spare cores."""
    firsts: dict[int, Want] = {}
    homes: dict[int, set[int]] = {}
    extras = []
    for want in wants:
        homes.setdefault(want.rank, set()).update(want.home)
        if want.rank == HIDDEN or firsts.setdefault(want.rank, want) is not want:
            extras.append(want)
    table = _Table(topology, topology.domains(pool), len(firsts))
    by_home: dict[tuple[int, ...], list[Want]] = {}
    for want in sorted(firsts.values()):
        by_home.setdefault(want.home, []).append(want)
    displaced: list[Want] = []
    for home in sorted(by_home, key=lambda home: (not home, len(home))):  # the choosiest first
        displaced += table.seat_at_home(by_home[home], home)
    for want in displaced:
        table.seat_nearby(want, homes[want.rank])
    for want in extras:
        table.seat_if_spare(want)
    if spread:
        table.lend_idle_nodes()
    dealt: dict[int, list[int]] = {}
    for node, seated in table.seated.items():
        shares = split(table.domains[node], len(seated)) if seated else []
        for want, share in zip(sorted(seated), shares, strict=True):
            dealt.setdefault(want.rank, []).extend(share)
    return {rank: frozenset(dealt[rank]) for rank in firsts}
