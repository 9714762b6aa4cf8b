"""Which of the devices that it sees each rank drives, and which adapters are nearest."""

from __future__ import annotations

from ..base.errors import RankbindError
from ..base.hints import Sequence
from ..base.text import count
from ..machine.model import LOCAL_DISTANCE, REMOTE_DISTANCE, Device, Machine, Nic, Seen
from .model import Seat

_UNKNOWN_DISTANCE = 255
_MAX_TIED = 256  # adapters; where nothing tells them apart, thousands could tie for each rank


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
    return Adapters(machine).nearest(devices, numa)


class Adapters:
    """A machine's NICs, indexed for asking about many ranks."""

    def __init__(self, machine: Machine) -> None:
        # A management port may be closer than the fabric, but nobody wants to train over it.
        self._nics = [nic for nic in machine.nics if nic.kind != "ethernet"] or machine.nics
        self._on_numa: dict[int, list[int]] = {}
        for position, nic in enumerate(self._nics):
            for numa in nic.numa:
                self._on_numa.setdefault(numa, []).append(position)
        self._distances = {numa.id: numa.distances for numa in machine.numa}
        self._below: dict[tuple[int, ...], dict[str, list[Nic]]] = {}

    def nearest(self, devices: Sequence[Device], numa: Sequence[int]) -> list[Nic]:
        places = [(device.numa, device.bridges) for device in devices] or [(tuple(numa), ())]
        found = [self._nearest_to(home, bridges) for home, bridges in dict.fromkeys(places)]
        if len(found) == 1:
            return found[0][1]
        found.sort(key=lambda entry: entry[0])
        return list(dict.fromkeys(nic for _, nics in found for nic in nics))

    def _nearest_to(
        self, home: tuple[int, ...], bridges: tuple[str, ...]
    ) -> tuple[tuple[int, int], list[Nic]]:
        """A sort key, and the nearest NICs: by NUMA distance, then by the deepest shared bridge."""
        distance, places = self._nearest_numa(home)
        if places not in self._below:
            self._below[places] = self._by_bridge(places)
        below = self._below[places]
        shared = [bridge for bridge in bridges if bridge in below]
        return (distance, -len(shared)), below.get(shared[-1] if shared else "", [])

    def _nearest_numa(self, home: tuple[int, ...]) -> tuple[int, tuple[int, ...]]:
        """The distance to the nearest NUMA nodes that have a NIC, and those nodes, if known."""
        if own := tuple(numa for numa in home if numa in self._on_numa):
            return LOCAL_DISTANCE, own
        rows = [row for numa in home if (row := self._distances.get(numa))]
        if not rows or not self._on_numa:
            return _UNKNOWN_DISTANCE, ()
        far = {n: min(row.get(n, REMOTE_DISTANCE) for row in rows) for n in self._on_numa}
        least = min(far.values())
        return least, tuple(numa for numa, distance in far.items() if distance == least)

    def _by_bridge(self, places: tuple[int, ...]) -> dict[str, list[Nic]]:
        """The adapters of these NUMA nodes below each bridge, and under "" all of them."""
        positions = sorted({position for numa in places for position in self._on_numa[numa]})
        below: dict[str, list[Nic]] = {}
        for nic in [self._nics[position] for position in positions] or self._nics:
            for bridge in ("", *nic.bridges):
                below.setdefault(bridge, []).append(nic)
        # Kind only breaks ties: an HGX B200 has InfiniBand ports that just manage its NVSwitches.
        return {
            bridge: ([nic for nic in nics if nic.kind != "roce"] or nics)[:_MAX_TIED]
            for bridge, nics in below.items()
        }
