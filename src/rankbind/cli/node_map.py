"""A picture of a node's cores and devices with their ranks, as plain text or as SVG."""

from __future__ import annotations

import colorsys
import textwrap
from html import escape
from itertools import groupby

from ..base.cpulist import format_list
from ..base.hints import Record, Sequence
from ..base.text import clip, printable
from ..findings.observations import Observed
from ..machine.model import Core, Device, Machine
from ..placement.topology import Topology

_SYMBOLS = "0123456789abcdefghijklmnopqrstuvwyzABCDEFGHIJKLMNOPQRSTUVWYZ"  # x means "not allowed"
_INDENT = " " * 4
_CELL, _PAD, _CACHE_GAP = 24, 12, 8
_BOX = 16 * _CELL + 3 * _CACHE_GAP + 2 * _PAD
_UNUSED, _FORBIDDEN, _SHARED = "#ffffff", "#c9ced6", "#f2b8b5"
_FRAME = 'rx="6" fill="#f3f5f8" stroke="#aab1bd"'

Cell = tuple[int, ...] | None  # a core's ranks; None if it has none and is not allowed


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

    def cell(core: Core) -> Cell:
        ranks = tuple(users.get(core.cpus[0], ()))
        return ranks if ranks or not machine.allowed_cpus.isdisjoint(core.cpus) else None

    drawn: dict[int | None, Domain] = {}
    for numa, cores in topology.domains(machine.cpus).items():
        caches = [list(map(cell, group)) for _, group in groupby(cores, key=lambda core: core.l3)]
        name = "no NUMA node" if numa is None else f"NUMA {numa}"
        sockets = format_list({core.socket for core in cores})
        cpus = format_list(cpu for core in cores for cpu in core.cpus)
        drawn[numa] = Domain(f"{name}, socket {sockets}, CPUs {cpus}", caches, [], [])
    rest = Domain("locality unknown", [], [], [])

    def beside(home: tuple[int, ...]) -> Domain:
        return next((drawn[numa] for numa in home if numa in drawn), rest)

    for device in machine.devices:
        own = tuple(drivers.get((device.vendor, device.order), ()))
        beside(device.numa).devices.append((device, own))
    for nic in machine.nics:
        beside(nic.numa).nics.append(nic.name)
    return [*drawn.values(), rest] if rest.devices or rest.nics else list(drawn.values())


def _symbol(cell: Cell) -> str:
    if not cell:
        return "x" if cell is None else "."
    return _SYMBOLS[cell[0] % len(_SYMBOLS)] if len(cell) == 1 else "*"


def _device_label(device: Device, ranks: Sequence[int]) -> str:
    name = device.pci or f"device {device.order}"
    if device.part:
        name += f"/{device.part}"
    if not device.reachable:
        return f"{name} hidden"
    if not ranks:
        return f"{name} unused"
    return f"{name} {'ranks' if len(ranks) > 1 else 'rank'} {format_list(ranks)}"


def text(drawn: Sequence[Domain], width: int) -> list[str]:
    """Plain ASCII, so that it survives a ticket system."""
    lines = []

    def wrapped(words: list[str], first: str = _INDENT) -> list[str]:
        """A word that holds spaces stays in one piece."""
        joined = " ".join(word.replace(" ", "\0") for word in words)
        rows = textwrap.wrap(
            joined, width, initial_indent=first, subsequent_indent=_INDENT, break_on_hyphens=False
        )
        return [row.replace("\0", " ") for row in rows]

    for domain in drawn:
        lines += wrapped(domain.title.split(), first="")
        lines += wrapped(["".join(map(_symbol, cache)) for cache in domain.caches])
        devices = [f"[{_device_label(*entry)}]" for entry in domain.devices]
        lines += wrapped(devices + [f"<{nic}>" for nic in domain.nics])
    legend = (
        "Each core shows its local rank (a is 10); * shared, . unused, x not allowed. Spaces "
        "part L3 groups. [device] <NIC>"
    )
    return [*lines, "", *textwrap.wrap(legend, width)]


def _colour(ranks: Sequence[int]) -> str:
    if len(ranks) != 1:
        return _SHARED if ranks else _UNUSED
    # Steps of the golden angle keep neighbouring ranks apart in hue.
    parts = colorsys.hls_to_rgb((0.58 + ranks[0] * 0.381966) % 1, 0.78, 0.7)
    return "#" + "".join(f"{round(part * 255):02x}" for part in parts)


def _label(x: float, y: float, words: str, extra: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}"{extra}>{escape(printable(words), False)}</text>'


def _chip(x: float, y: float, width: float, fill: str, words: str, radius: int = 3) -> str:
    box = f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{_CELL - 2}" rx="{radius}"'
    box += f' fill="{fill}" stroke="#7b8494"/>'
    return box + _label(x + width / 2, y + 15, words, ' text-anchor="middle"')


def _box(domain: Domain) -> tuple[str, float]:
    """A domain's shapes, drawn from the origin, and their height."""
    parts = [_label(_PAD, 20, clip(domain.title, 58), ' font-weight="bold"')]
    x, y = float(_PAD), 30.0

    def make_room(width: float) -> None:
        nonlocal x, y
        if x > _PAD and x + width > _BOX - _PAD:
            x, y = _PAD, y + _CELL + 2

    for cache in domain.caches:
        make_room(min(len(cache), 16) * _CELL)
        for cell in cache:
            make_room(_CELL)
            fill = _FORBIDDEN if cell is None else _colour(cell)
            mark = "*" if cell and len(cell) > 1 else "".join(map(str, cell or ()))
            parts.append(_chip(x, y, _CELL - 2, fill, mark))
            x += _CELL
        x += _CACHE_GAP
    chips = [(_device_label(device, ranks), _colour(ranks), 3) for device, ranks in domain.devices]
    chips += [(clip(name, 40), _UNUSED, 11) for name in domain.nics]
    if chips and domain.caches:
        x, y = _PAD, y + _CELL + 8
    for label, fill, radius in chips:
        width = 6.6 * len(label) + 16
        make_room(width)
        parts.append(_chip(x, y, width, fill, label, radius))
        x += width + 6
    return "".join(parts), y + _CELL + _PAD - 2


def svg(drawn: Sequence[Domain], title: str) -> str:
    columns = min(2, len(drawn))
    width = columns * (_BOX + _PAD) + _PAD
    parts = [_label(_PAD, 24, clip(title, 52 * columns), ' font-size="14" font-weight="bold"')]
    y = 36.0
    for start in range(0, len(drawn), columns):
        row = [_box(domain) for domain in drawn[start : start + columns]]
        height = max(height for _, height in row)
        for column, (contents, _) in enumerate(row):
            left = _PAD + column * (_BOX + _PAD)
            frame = f'<rect width="{_BOX}" height="{height:g}" {_FRAME}/>'
            parts.append(f'<g transform="translate({left},{y:g})">{frame}{contents}</g>')
        y += height + _PAD
    x = _PAD
    for fill, mark, meaning in (
        (_colour([0]), "0", "core of rank 0"),
        (_SHARED, "*", "shared"),
        (_UNUSED, "", "unused"),
        (_FORBIDDEN, "", "not allowed"),
    ):
        parts += [_chip(x, y, _CELL - 2, fill, mark), _label(x + _CELL + 2, y + 15, meaning)]
        x += _CELL + 7 * len(meaning) + 14
    height = y + _CELL + _PAD
    size = f'width="{width}" height="{height:g}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {width} {height:g}"'
    head += ' font-family="DejaVu Sans, Helvetica, sans-serif" font-size="11" fill="#1c2330">'
    backdrop = f'<title>{escape(printable(title), False)}</title><rect {size} fill="#ffffff"/>'
    return "\n".join([head, backdrop, *parts, "</svg>\n"])
