"""A job's record as a picture of ranks against time, for a ticket."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from datetime import datetime
from html import escape

from ..base.text import clip, masked, printable
from ..watch.record import JobRecord, totals
from ..watch.timeline import band_size
from . import report_wording as wording

_WIDTH, _LEFT, _PLOT, _LINE = 960, 110, 800, 18
_CHARACTERS = 120  # in a line
_COLOURS = ("#e69f00", "#56b4e9", "#cc79a7", "#009e73")  # of the parts; safe for the colour-blind
_BLANK, _RED, _DARK = "#e8eaee", "#c1121f", "#333a45"
_MAX_FINDINGS, _MAX_LINES = 6, 40


def _text(x: float, y: float, words: str, extra: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}"{extra}>{escape(printable(masked(words)), False)}</text>'


def _box(x: float, y: float, width: float, height: float, fill: str) -> str:
    return (
        f'<rect x="{x:.1f}" y="{y:.2f}" width="{width:.1f}" height="{height:.2f}" fill="{fill}"/>'
    )


def _line(x: float, top: float, bottom: float, colour: str, extra: str = "") -> str:
    return f'<path d="M{x:.1f} {top:.1f}V{bottom:.1f}" stroke="{colour}"{extra}/>'


class _Plot:
    """Each band of ranks is a row, filled from top to bottom by the shares of its time."""

    def __init__(self, record: JobRecord, top: float) -> None:
        self._record, self._top = record, top
        known = (record.started, record.ended or record.updated, *(f.at for f in record.findings))
        times = [wording.moment(time).timestamp() for time in known if time]
        times += [time for period in record.timeline for time in period[:2]]
        self._start = min(times)
        self._seconds = max(max(times) - self._start, 1.0)
        self._ranks = max(row.rank for row in record.ranks) + 1
        self._size = band_size(self._ranks)
        self._bands = -(-self._ranks // self._size)
        self._row = min(480 // self._bands, 48)
        self.bottom = top + self._row * self._bands

    def _x(self, time: float) -> float:
        return _LEFT + _PLOT * min(max((time - self._start) / self._seconds, 0), 1)

    def rows(self) -> Iterator[str]:
        for band in range(self._bands):
            y, first = self._top + band * self._row, band * self._size
            last = min(first + self._size, self._ranks) - 1
            name = f"rank {first}" if first == last else f"{first}-{last}"
            yield _text(_LEFT - 8, y + self._row / 2 + 3, name, ' text-anchor="end" font-size="11"')
            yield _box(_LEFT, y, _PLOT, self._row - 2, _BLANK)
        yield '<g shape-rendering="crispEdges">'
        for period in self._record.timeline:
            x = round(self._x(period.began))
            width = max(round(self._x(period.ended)) - x, 1)
            for band, parts in enumerate(period.bands[: self._bands]):
                y = self._top + band * self._row
                for seconds, colour in zip(parts, _COLOURS, strict=False):
                    height = (self._row - 2) * seconds / max(sum(parts), 1e-9)
                    if height >= 0.1:
                        yield _box(x, y, width, height, colour)
                    y += height
        yield "</g>"

    def axis(self) -> Iterator[str]:
        zone = wording.moment(self._record.started or "").tzinfo
        ticks = min(int(self._seconds), 5)
        for tick in range(ticks + 1):
            time = self._start + self._seconds * tick / ticks
            label = datetime.fromtimestamp(time, zone).strftime(wording.clock_format(self._record))
            yield _line(self._x(time), self.bottom, self.bottom + 5, _DARK)
            yield _text(
                self._x(time), self.bottom + 18, label, ' text-anchor="middle" font-size="11"'
            )

    def marks(self) -> Iterator[str]:
        later = self._record.attempts[1:]
        bottom = self.bottom if len(later) <= _MAX_LINES else self._top  # many would hide the rows
        for attempt in later:
            x = self._x(wording.moment(attempt.started).timestamp())
            yield _line(x, self._top - 11, bottom, _DARK, ' stroke-dasharray="4 3"')
        findings = wording.telling_findings(self._record)[:_MAX_FINDINGS]
        for number, found in reversed(list(enumerate(findings, 1))):
            if not found.at:
                continue
            x = self._x(wording.moment(found.at).timestamp())
            band = min(max(found.ranks[0], 0) // self._size, self._bands - 1) if found.ranks else -1
            y = self._top + (band + 0.5) * self._row - 1 if found.ranks else self._top - 10
            fill = _RED if found.severity == "error" else _DARK
            yield f'<circle cx="{x:.1f}" cy="{y:.1f}" r="9" fill="{fill}" stroke="white"/>'
            yield _text(x, y + 4, str(number), ' text-anchor="middle" font-size="11" fill="white"')


def _legend(record: JobRecord, y: float) -> Iterator[str]:
    mean = totals.mean_time(record) or ()
    labels = [f"{name} {share:.0%}" for name, share in zip(wording.PARTS, mean, strict=False)]
    if labels and not any(row.has_loader for row in record.ranks):
        labels[0] = "loader not seen"
    entries = [*zip(labels, _COLOURS, strict=False), ("no steps seen", _BLANK)]
    for place, (label, colour) in enumerate(entries):
        yield _box(_LEFT + 140 * place, y - 11, 12, 12, colour)
        yield _text(_LEFT + 140 * place + 17, y, label)
    if len(record.attempts) > 1:
        x = _LEFT + 140 * len(entries)
        yield _line(x + 6, y - 12, y + 2, _DARK, ' stroke-dasharray="4 3"')
        yield _text(x + 17, y, "new attempt")


def _notes(record: JobRecord) -> Iterator[str]:
    for number, found in enumerate(wording.telling_findings(record)[:_MAX_FINDINGS], 1):
        when = f"{wording.clock(record, found.at)} " if found.at else ""
        message, fix = clip(found.message, 400), clip(found.fix, 200)
        yield f"{number}. {when}[{found.code}] {message} Fix: {fix}."
    yield from filter(None, [wording.unseen_time(record), wording.usage(record)])


def render(record: JobRecord, now: float) -> str:
    shapes: list[str] = []
    y = 10.0

    def paragraph(words: str, width: int, extra: str = "") -> None:
        nonlocal y
        for line in textwrap.wrap(printable(masked(words)), width):  # masked while in one piece
            y += _LINE
            shapes.append(_text(20, y, line, extra))
        y += 6

    paragraph(wording.heading(record, now), 100, ' font-size="15" font-weight="bold"')
    if record.ranks and record.started:
        plot = _Plot(record, y + 24)
        shapes += [*plot.rows(), *plot.axis(), *plot.marks(), *_legend(record, plot.bottom + 46)]
        y = plot.bottom + 60
    for note in _notes(record):
        paragraph(note, _CHARACTERS)
    size = f'width="{_WIDTH}" height="{y + 12:.0f}" viewBox="0 0 {_WIDTH} {y + 12:.0f}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([head, _box(0, 0, _WIDTH, y + 12, "white"), *shapes, "</svg>\n"])
