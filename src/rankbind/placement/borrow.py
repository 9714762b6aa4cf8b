"""Dealing by count: each rank gets the cores that it is due, the nearest first."""

from __future__ import annotations

from ..base.hints import Iterable, Mapping, Sequence
from ..machine.model import cpus_in, grouped
from .deal import Want
from .topology import Domains, Topology


class _Ledger:
    """How many cores of each NUMA node each rank has taken."""

    def __init__(self, domains: Domains, due: Mapping[int, int]) -> None:
        self.free = {numa: len(cores) for numa, cores in domains.items()}  # only nodes with some
        self.missing = dict(due)
        self.taken: dict[int, dict[int | None, int]] = {rank: {} for rank in due}

    def take(self, rank: int, numa: int | None, count: int) -> None:
        self.taken[rank][numa] = self.taken[rank].get(numa, 0) + count
        self.missing[rank] -= count
        self.free[numa] -= count
        if not self.free[numa]:
            del self.free[numa]

    def take_one(self, rank: int, home: Iterable[int | None]) -> bool:
        """Take a core where the rank has the fewest, so that each of its devices has some near."""
        places = [numa for numa in home if numa in self.free]
        if places:
            self.take(rank, min(places, key=lambda numa: self.taken[rank].get(numa, 0)), 1)
        return bool(places)

    def fill(self, rank: int, places: Iterable[int | None]) -> None:
        for numa in places:
            if self.missing[rank] <= 0:
                break
            if numa in self.free:
                self.take(rank, numa, min(self.missing[rank], self.free[numa]))


def deal(
    topology: Topology,
    domains: Domains,
    wants: Sequence[Want],
    due: Mapping[int, int],
    hand_out_remainder: bool,
) -> dict[int, frozenset[int]]:
    """With `hand_out_remainder`, a rank may get one core more than it is due, if one is near."""
    homes: dict[int, tuple[int, ...]] = {}  # in the devices' order
    for want in sorted(wants):
        homes[want.rank] = tuple(sorted({*homes.get(want.rank, ()), *want.home}))
    ledger = _Ledger(domains, due)
    _share_near_cores(ledger, homes)
    _borrow(ledger, topology, homes)
    for rank, home in homes.items():
        if not home:
            ledger.fill(rank, list(ledger.free))
    if hand_out_remainder:
        for rank, home in homes.items():
            ledger.take_one(rank, home or list(ledger.taken[rank]))
    unused = {numa: iter(cores) for numa, cores in domains.items()}
    return {
        rank: cpus_in(next(unused[numa]) for numa, n in taken.items() for _ in range(n))
        for rank, taken in ledger.taken.items()
    }


def _share_near_cores(ledger: _Ledger, homes: Mapping[int, tuple[int, ...]]) -> None:
    """Ranks take near cores in turn, so that none is left with far cores only.

    Ranks whose devices are next to the fewest NUMA nodes go first.
    """
    waiting = sorted(homes, key=lambda rank: len(homes[rank]))
    for rank in sorted(waiting, key=lambda rank: rank < 0):  # users of hidden devices go last
        ledger.take_one(rank, homes[rank])
    while waiting:
        waiting = [
            rank for rank in waiting if ledger.missing[rank] and ledger.take_one(rank, homes[rank])
        ]


def _borrow(ledger: _Ledger, topology: Topology, homes: Mapping[int, tuple[int, ...]]) -> None:
    """Everyone is served from its own socket before anyone crosses to another."""
    short = [rank for rank, home in homes.items() if home and ledger.missing[rank]]
    borrowers = grouped(short, homes.__getitem__)
    on_socket = grouped(ledger.free, topology.socket)
    for crossing in (False, True):
        for home, ranks in borrowers.items():
            if not any(ledger.missing[rank] for rank in ranks):
                continue
            if crossing:
                places = list(ledger.free)
            else:
                sockets = dict.fromkeys(map(topology.socket, home))
                places = [numa for socket in sockets for numa in on_socket.get(socket, ())]
            nearest = topology.nearest_first(home, places)
            for rank in ranks:
                ledger.fill(rank, nearest)
