"""Which of the devices that it sees each rank drives, and which adapters are nearest."""

from __future__ import annotations

from ..base.errors import RankbindError
from ..base.records import TYPE_CHECKING
from ..base.text import count

if TYPE_CHECKING:
    from collections.abc import Sequence

    from ..machine.model import Device, Machine, Nic, Seen
    from .model import Seat


def viewers(seats: Sequence[Seat]) -> dict[tuple[Seen, ...], list[int]]:
    """The ranks that have each view. A shared view is hashed once, or work would be quadratic."""
    by_view: dict[tuple[Seen, ...], list[int]] = {}
    by_identity: dict[int, list[int]] = {}
    for rank, seat in enumerate(seats):
        if id(seat.devices) not in by_identity:
            by_identity[id(seat.devices)] = by_view.setdefault(seat.devices, [])
        by_identity[id(seat.devices)].append(rank)
    return by_view


def assign(seats: Sequence[Seat], per_rank: int | None) -> list[tuple[Seen, ...]]:
    """Ranks that see the same devices take them in turn, and share them in blocks if they must."""
    if len(seats) == 1 and per_rank is None:
        return [seats[0].devices]  # a node's only rank may drive them all
    per_rank = per_rank or 1
    assigned: list[tuple[Seen, ...]] = [()] * len(seats)
    for devices, ranks in viewers(seats).items():
        sets = len(devices) // per_rank
        if devices and not sets:
            raise RankbindError(
                f"--devices-per-rank is {per_rank}, but local rank {ranks[0]} sees "
                f"{count(len(devices), 'device')}",
                "lower it, or ask the scheduler for more devices",
            )
        for turn, rank in enumerate(ranks):
            first = turn * min(sets, len(ranks)) // len(ranks) * per_rank
            assigned[rank] = devices[first : first + per_rank]
    return assigned


def nearest_nics(machine: Machine, devices: Sequence[Device], numa: Sequence[int]) -> list[Nic]:
    """For each device the adapters that tie for nearest; without devices, those nearest `numa`."""
    # A management port may be closer than the fabric, but nobody wants to train over it.
    for kinds in (("infiniband", "efa", "slingshot"), ("roce",), ("ethernet",)):
        if nics := [nic for nic in machine.nics if nic.kind in kinds]:
            break
    places: list[tuple[Sequence[int], Sequence[str]]] = [(d.numa, d.bridges) for d in devices]
    nearest: dict[Nic, tuple[int, int]] = {}
    for nodes, bridges in places or [(numa, ())]:
        ranking = {nic: _remoteness(machine, nodes, bridges, nic) for nic in nics}
        best = min(ranking.values(), default=(0, 0))
        for nic in nics:
            if ranking[nic] == best:
                nearest[nic] = min(best, nearest.get(nic, best))
    return sorted(nearest, key=nearest.__getitem__)


def _remoteness(
    machine: Machine, numa: Sequence[int], bridges: Sequence[str], nic: Nic
) -> tuple[int, int]:
    distance = min((machine.distance(a, b) for a in numa for b in nic.numa), default=255)
    return distance, -len(set(bridges) & set(nic.bridges))
