"""Dealing by locality alone: give each rank its NUMA nodes, then split each one's cores."""

from __future__ import annotations

from ..base.hints import Record, Sequence, T
from ..machine.model import Core, grouped
from .topology import Domains, Topology


class Want(Record):
    """A share of cores, for one device of one rank, or for a rank without a device."""

    order: int  # the device's place in the runtime's order, whatever the masks are
    rank: int  # negative for the user of a device that no rank sees
    home: tuple[int, ...]  # the device's NUMA nodes; empty: anywhere


class _Sharers:
    """Who shares each NUMA node's cores."""

    def __init__(self, topology: Topology, domains: Domains, ranks: int) -> None:
        self.topology = topology
        self.domains = domains
        self.position = {numa: position for position, numa in enumerate(domains)}
        self.of: dict[int | None, list[Want]] = {numa: [] for numa in domains}
        self.capacity = {numa: len(cores) for numa, cores in domains.items()}
        if ranks > sum(self.capacity.values()):
            cpus = {numa: sum(len(core.cpus) for core in own) for numa, own in domains.items()}
            ranks_per_cpu = -(-ranks // sum(cpus.values()))
            self.capacity = {numa: count * ranks_per_cpu for numa, count in cpus.items()}

    def add_at_home(self, wants: Sequence[Want], home: tuple[int, ...]) -> Sequence[Want]:
        """Spread wants that have one home evenly over it; return those that do not fit."""
        held = self.domains.keys() & home if home else self.domains.keys()
        places = sorted(held, key=self.position.__getitem__)
        chosen, smallest = self._apportion(places, len(wants))
        if len(wants) < len(places) and not any(self.of[numa] for numa in places):
            runs = _blocks(places, len(wants))
            if min(sum(self.capacity[numa] for numa in run) for run in runs) >= smallest:
                for want, run in zip(wants, runs, strict=True):
                    for numa in run:
                        self.of[numa].append(want)
                return []
        for want, numa in zip(wants, chosen, strict=False):
            self.of[numa].append(want)
        return wants[len(chosen) :]

    def _apportion(self, places: list[int | None], wants: int) -> tuple[list[int | None], float]:
        """A place for each want that fits, and the smallest share, which is made largest."""
        offers = []
        for position, numa in enumerate(places):
            taken, capacity = len(self.of[numa]), self.capacity[numa]
            for sharers in range(taken + 1, min(capacity, taken + wants) + 1):
                offers.append((-capacity / sharers, sharers, position))
        best = sorted(offers)[:wants]
        positions = sorted(position for _, _, position in best)
        return [places[position] for position in positions], -best[-1][0] if best else 0.0

    def add_nearby(self, wants: Sequence[Want], home: frozenset[int]) -> None:
        """Give each want to the nearest NUMA node with room; among equals, to the least crowded."""
        rings = grouped(self.domains, lambda numa: self.topology.remoteness(home or [numa], numa))
        for remoteness in sorted(rings):
            chosen, _ = self._apportion(rings[remoteness], len(wants))
            for want, numa in zip(wants, chosen, strict=False):
                self.of[numa].append(want)
            wants = wants[len(chosen) :]

    def add_if_spare(self, want: Want) -> None:
        held = [numa for numa in want.home if numa in self.domains]
        if spare := [numa for numa in held if len(self.of[numa]) < len(self.domains[numa])]:
            self.of[min(spare, key=lambda numa: len(self.of[numa]))].append(want)

    def lend_idle(self) -> None:
        """Give each empty NUMA node to the ranks of the same socket that have the fewest cores."""
        cores = {numa: len(self.domains[numa]) for numa, wants in self.of.items() if wants}
        for idle in [numa for numa in self.domains if numa not in cores]:
            costs = {
                numa: (
                    self.topology.socket(numa) != self.topology.socket(idle),
                    count / len(self.of[numa]),
                    self.topology.distance(numa, idle),
                    abs(self.position[numa] - self.position[idle]),
                )
                for numa, count in cores.items()
            }
            borrower = min(costs, key=costs.__getitem__)
            self.of[idle] = self.of[borrower][: len(self.domains[idle])]
            cores[borrower] += len(self.domains[idle])


def deal(
    topology: Topology, domains: Domains, wants: Sequence[Want], spread: bool
) -> dict[int, frozenset[int]]:
    """Each rank's CPUs. Its first want is always met, and the others only from spare cores."""
    by_rank = grouped(wants, lambda want: want.rank)
    homes = {rank: frozenset(n for want in by_rank[rank] for n in want.home) for rank in by_rank}
    firsts = sorted(own[0] for rank, own in by_rank.items() if rank >= 0)
    sharers = _Sharers(topology, domains, len(firsts))
    by_home = grouped(firsts, lambda want: want.home)
    displaced: list[Want] = []
    for home in sorted(by_home, key=lambda home: (not home, len(home))):  # the narrowest first
        displaced += sharers.add_at_home(by_home[home], home)
    for whole_home, waiting in grouped(displaced, lambda want: homes[want.rank]).items():
        sharers.add_nearby(waiting, whole_home)
    for rank, own in by_rank.items():
        for want in own[1:] if rank >= 0 else own:  # a hidden device's user has no first want
            sharers.add_if_spare(want)
    if spread:
        sharers.lend_idle()
    dealt: dict[int, list[int]] = {rank: [] for rank in homes}
    for numa, sharing in sharers.of.items():
        if sharing:
            shares = _split(domains[numa], len(sharing))
            for want, share in zip(sorted(sharing), shares, strict=True):
                dealt[want.rank] += share
    return {rank: frozenset(cpus) for rank, cpus in dealt.items()}


def _blocks(items: Sequence[T], count: int) -> list[Sequence[T]]:
    """Even blocks, the larger ones first."""
    size, larger = divmod(len(items), count)
    edges = [block * size + min(block, larger) for block in range(count + 1)]
    return [items[edges[block] : edges[block + 1]] for block in range(count)]


def _split(cores: Sequence[Core], count: int) -> list[list[int]]:
    """`count` shares of CPUs. A core is shared only when there are too few."""
    if count > len(cores):
        return _split_threads(cores, count)
    kinds = grouped(cores, lambda core: (core.efficient, len(core.cpus)))
    # The slowest rank sets the pace, so on a hybrid processor each gets cores of both kinds.
    if len(kinds) == 2 and min(map(len, kinds.values())) >= count > 1:
        first, second = kinds.values()
        # The first ranks get the odd cores of one kind, and the last ranks those of the other.
        pairs = zip(_blocks(first, count), reversed(_blocks(second[::-1], count)), strict=True)
        shares: Sequence[Sequence[Core]] = [[*one, *other] for one, other in pairs]
    else:
        shares = _along_caches(cores, count) or _blocks(cores, count)
    return [[cpu for core in share for cpu in core.cpus] for share in shares]


def _along_caches(cores: Sequence[Core], count: int) -> Sequence[Sequence[Core]]:
    """Shares that respect L3 groups, if those are alike and divide evenly; otherwise none."""
    groups = list(grouped(cores, lambda core: core.l3).values())
    smallest, largest = min(map(len, groups)), max(map(len, groups))
    if 4 * smallest < 3 * largest:
        return []
    if len(groups) % count == 0:
        return [[core for group in block for core in group] for block in _blocks(groups, count)]
    if count % len(groups) == 0 and smallest >= count // len(groups):
        return [share for group in groups for share in _blocks(group, count // len(groups))]
    return []


def _split_threads(cores: Sequence[Core], count: int) -> list[list[int]]:
    cpus = [cpu for core in cores for cpu in core.cpus]
    if count > len(cpus):
        return [[cpus[share * len(cpus) // count]] for share in range(count)]
    # Every core takes one rank before any takes a second.
    turns = sorted((turn, n) for n, core in enumerate(cores) for turn in range(len(core.cpus)))
    sharers = {n: turn + 1 for turn, n in turns[:count]}
    return [list(share) for n, core in enumerate(cores) for share in _blocks(core.cpus, sharers[n])]
