"""The same picture as SVG, for documentation."""

from __future__ import annotations

import colorsys
from collections.abc import Sequence
from xml.sax.saxutils import escape

from ..base.text import clip, printable
from .node_map import Cell, Domain, device_label

_CELL, _PAD, _CACHE_GAP = 24, 12, 8
_BOX = 16 * _CELL + 3 * _CACHE_GAP + 2 * _PAD
_UNUSED, _FORBIDDEN, _SHARED = "#ffffff", "#c9ced6", "#f2b8b5"
_FRAME = 'rx="6" fill="#f3f5f8" stroke="#aab1bd"'


def _colour(ranks: Sequence[int]) -> str:
    if len(ranks) != 1:
        return _SHARED if ranks else _UNUSED
    # Steps of the golden angle keep neighbouring ranks apart in hue.
    parts = colorsys.hls_to_rgb((0.58 + ranks[0] * 0.381966) % 1, 0.78, 0.7)
    return "#" + "".join(f"{round(part * 255):02x}" for part in parts)


def _text(x: float, y: float, words: str, extra: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}"{extra}>{escape(printable(words))}</text>'


def _chip(x: float, y: float, width: float, fill: str, words: str, radius: int = 3) -> str:
    box = f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{_CELL - 2}" rx="{radius}"'
    box += f' fill="{fill}" stroke="#7b8494"/>'
    return box + _text(x + width / 2, y + 15, words, ' text-anchor="middle"')


def _core(x: float, y: float, cell: Cell) -> str:
    fill = _colour(cell.ranks) if cell.ranks or cell.allowed else _FORBIDDEN
    return _chip(
        x, y, _CELL - 2, fill, "*" if len(cell.ranks) > 1 else "".join(map(str, cell.ranks))
    )


def _domain(domain: Domain) -> tuple[str, float]:
    """Its contents, drawn from the origin, and its height."""
    parts = [_text(_PAD, 20, clip(domain.title, 58), ' font-weight="bold"')]
    x, y = float(_PAD), 30.0

    def make_room(width: float) -> None:
        nonlocal x, y
        if x > _PAD and x + width > _BOX - _PAD:
            x, y = _PAD, y + _CELL + 2

    for cache in domain.caches:
        make_room(min(len(cache), 16) * _CELL)
        for cell in cache:
            make_room(_CELL)
            parts.append(_core(x, y, cell))
            x += _CELL
        x += _CACHE_GAP
    chips = [(device_label(device, ranks), _colour(ranks), 3) for device, ranks in domain.devices]
    chips += [(clip(name, 40), _UNUSED, 11) for name in domain.nics]
    if chips and domain.caches:
        x, y = _PAD, y + _CELL + 8
    for label, fill, radius in chips:
        width = 6.6 * len(label) + 16
        make_room(width)
        parts.append(_chip(x, y, width, fill, label, radius))
        x += width + 6
    return "".join(parts), y + _CELL + _PAD - 2


def render(domains: Sequence[Domain], title: str) -> str:
    columns = min(2, len(domains))
    width = columns * (_BOX + _PAD) + _PAD
    parts = [_text(_PAD, 24, clip(title, 52 * columns), ' font-size="14" font-weight="bold"')]
    y = 36.0
    for start in range(0, len(domains), columns):
        row = [_domain(domain) for domain in domains[start : start + columns]]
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
        parts += [_chip(x, y, _CELL - 2, fill, mark), _text(x + _CELL + 2, y + 15, meaning)]
        x += _CELL + 7 * len(meaning) + 14
    height = y + _CELL + _PAD
    size = f'width="{width}" height="{height:g}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {width} {height:g}"'
    head += ' font-family="DejaVu Sans, Helvetica, sans-serif" font-size="11" fill="#1c2330">'
    backdrop = f'<title>{escape(printable(title))}</title><rect {size} fill="#ffffff"/>'
    return "\n".join([head, backdrop, *parts, "</svg>\n"])
