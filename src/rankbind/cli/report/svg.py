"""A page of SVG that grows downwards. Text is escaped, and has no secrets."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from html import escape

from ...base.text import masked, printable

WIDTH, LEFT, PLOT = 960, 200, 730  # the page, and where its charts begin and how wide they are
DARK, GREY, RED = "#333a45", "#6b7380", "#c1121f"
_LINE, _CHARACTERS = 18, 125

Box = tuple[float, float, float, float]  # x, y, width and height


class Page:
    def __init__(self) -> None:
        self.y = 10.0  # everything so far lies above it
        self._shapes: list[str] = []

    def _add(self, tag: str, attributes: dict[str, object], text: str = "") -> None:
        pairs = " ".join(
            f'{name.replace("_", "-")}="{value}"' for name, value in attributes.items()
        )
        self._shapes.append(f"<{tag} {pairs}>{text}</{tag}>" if text else f"<{tag} {pairs}/>")

    def text(self, x: float, y: float, words: str, **style: object) -> None:
        safe = escape(printable(masked(words)), False)
        self._add("text", {"x": f"{x:.1f}", "y": f"{y:.1f}", **style}, safe)

    def boxes(self, boxes: Iterable[Box], fill: str) -> None:
        outline = "".join(f"M{x:.0f} {y:.1f}h{w:.0f}v{h:.1f}h{-w:.0f}z" for x, y, w, h in boxes)
        if outline:
            self._add("path", {"d": outline, "fill": fill, "shape_rendering": "crispEdges"})

    def line(self, points: Iterable[tuple[float, float]], colour: str, **style: object) -> None:
        outline = "M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in points)
        self._add("path", {"d": outline, "stroke": colour, "fill": "none", **style})

    def badge(self, x: float, y: float, number: int, fill: str) -> None:
        self._add(
            "circle", {"cx": f"{x:.1f}", "cy": f"{y:.1f}", "r": 8, "fill": fill, "stroke": "white"}
        )
        self.text(x, y + 4, str(number), text_anchor="middle", font_size=11, fill="white")

    def paragraph(self, words: str, x: float = 20, is_title: bool = False) -> None:
        style = {"font_size": 15, "font_weight": "bold"} if is_title else {}
        width = 100 if is_title else _CHARACTERS
        lines = textwrap.wrap(printable(masked(words)), width)  # masked while in one piece
        for line in lines:
            self.y += _LINE
            self.text(x, self.y, line, **style)
        self.y += 6 if lines else 0

    def render(self) -> str:
        height = f"{self.y + 12:.0f}"
        head = (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
            f'viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="{DARK}">'
        )
        paper = f'<rect width="{WIDTH}" height="{height}" fill="white"/>'
        return "\n".join([head, paper, *self._shapes, "</svg>\n"])
