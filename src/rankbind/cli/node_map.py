"""A node as a picture: what `plan` and `inspect` draw, and its plain-text form."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from itertools import groupby

from ..base.cpulist import format_list
from ..base.records import Record
from ..findings.observations import Observed
from ..machine.model import Device, Machine
from ..placement.topology import Topology

_SYMBOLS = "0123456789abcdefghijklmnopqrstuvwyzABCDEFGHIJKLMNOPQRSTUVWYZ"  # x means "not allowed"
_INDENT = " " * 4


class Cell(Record):
    """A core."""

    cpu: int
    ranks: tuple[int, ...]
    allowed: bool


class Domain(Record):
    title: str
    caches: list[list[Cell]]
    devices: list[tuple[Device, tuple[int, ...]]]  # each with its ranks
    nics: list[str]


def domains(machine: Machine, ranks: Sequence[Observed]) -> list[Domain]:
    """The NUMA nodes that have CPUs, then whatever belongs to none of them."""
    topology = Topology(machine)
    users: dict[int, list[int]] = {}
    drivers: dict[tuple[str, int], list[int]] = {}
    for rank in ranks:
        for core in topology.cores(rank.cpus):
            users.setdefault(core.cpus[0], []).append(rank.local_rank)
        for device in rank.devices:
            drivers.setdefault((device.vendor, device.order), []).append(rank.local_rank)
    by_node = topology.domains(machine.cpus)

    def attached(title: str, caches: list[list[Cell]], node: int | None) -> Domain:
        def is_here(numa: tuple[int, ...]) -> bool:
            return next((n for n in numa if n in by_node), -1) == node

        devices = [
            (d, tuple(drivers.get((d.vendor, d.order), ())))
            for d in machine.devices
            if is_here(d.numa)
        ]
        return Domain(
            title, caches, devices, [nic.name for nic in machine.nics if is_here(nic.numa)]
        )

    drawn = []
    for node, cores in by_node.items():
        caches = [
            [
                Cell(
                    c.cpus[0],
                    tuple(users.get(c.cpus[0], ())),
                    not machine.allowed_cpus.isdisjoint(c.cpus),
                )
                for c in group
            ]
            for _, group in groupby(cores, key=lambda core: core.l3)
        ]
        sockets, cpus = (
            format_list({core.socket for core in cores}),
            format_list(machine.cpus_of([node])),
        )
        name = "no NUMA node" if node is None else f"NUMA {node}"
        drawn.append(attached(f"{name}, socket {sockets}, CPUs {cpus}", caches, node))
    rest = attached("locality unknown", [], -1)
    return [*drawn, rest] if rest.devices or rest.nics else drawn


def _symbol(cell: Cell) -> str:
    if len(cell.ranks) == 1:
        return _SYMBOLS[cell.ranks[0] % len(_SYMBOLS)]
    return "*" if cell.ranks else "." if cell.allowed else "x"


def device_label(device: Device, ranks: Sequence[int]) -> str:
    users = f"rank{'s' * (len(ranks) > 1)} {format_list(ranks)}" if ranks else "unused"
    return (
        f"{device.pci}{f'/{device.part}' if device.part else ''} "
        f"{users if device.reachable else 'hidden'}"
    )


def text(drawn: Sequence[Domain], width: int) -> list[str]:
    """Plain ASCII, so that it survives a ticket system."""
    lines = []

    def wrapped(words: list[str], first: str = _INDENT) -> list[str]:
        joined = " ".join(word.replace(" ", "\0") for word in words)
        rows = textwrap.wrap(
            joined, width, initial_indent=first, subsequent_indent=_INDENT, break_on_hyphens=False
        )
        return [row.replace("\0", " ") for row in rows]

    for domain in drawn:
        lines += wrapped(domain.title.split(), first="")
        lines += wrapped(["".join(map(_symbol, cache)) for cache in domain.caches])
        lines += wrapped(
            [f"[{device_label(*entry)}]" for entry in domain.devices]
            + [f"<{nic}>" for nic in domain.nics]
        )
    legend = (
        "Each core shows its local rank (a is 10); * shared, . unused, x not allowed. Spaces "
        "part L3 groups. [device] <NIC>"
    )
    return [*lines, "", *textwrap.wrap(legend, width)]
