"""An SVG of one job or two: step time over the run, and below it what each host did. Pure."""

from __future__ import annotations

import math
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence
from html import escape

from ...base.text import clip, masked, printable
from ...findings.catalogue import Finding
from ...watch.record import JobRecord, totals
from . import chart_data as data
from . import compare, request, wording
from .chart_data import Chart

WIDTH, LEFT, PLOT = 960, 200, 730  # the page, and where its charts begin and how wide they are
DARK, GREY, RED = "#333a45", "#6b7380", "#c1121f"
_LINE, _CHARACTERS = 18, 125

Box = tuple[float, float, float, float]  # x, y, width and height

# Each activity's colour and its name in the legend.
_ACTIVITIES = {
    data.WORK: ("#8fcdb4", "runs its code"),
    data.LATE: (RED, "holds up the others"),
    data.WAIT: ("#cfe4f5", "waits for other ranks"),
    data.LOADER: ("#e69f00", "waits for the loader"),
    data.IDLE: ("#f3dd7a", "GPU idles"),
    data.PAUSE: ("#a678b8", "pauses"),
    data.STARTING: ("#c3c8d1", "starting"),
    data.STALLED: ("#4a4f5a", "stalled before a failure"),
    data.ENDING: ("#e9ebef", "ending"),
}
_SIDES = {"A": "#0072b2", "B": "#d55e00", "": DARK}  # a job that is drawn alone has no letter
_CHART_HEIGHT = 130
_MAX_FINDINGS, _MAX_RESTART_LINES, _MAX_CHANGES = 6, 40, 8
_TICKS = (1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 10800, 21600, 43200)
_UNITS = {1: "s", 60: "min", 3600: "h", 86400: "d"}


def of_job(record: JobRecord, now: float) -> str:
    page = Page()
    page.paragraph(wording.heading(record, now), is_title=True)
    page.paragraph(" ".join(wording.accounts(record)))
    findings = wording.telling_findings(record)[:_MAX_FINDINGS]
    findings.sort(key=lambda found: found.at or "")
    _Plot(page, {"": record}, findings).draw()
    for number, found in enumerate(findings, 1):
        page.badge(28, page.y + 14, number, _colour(found))
        when = f"{wording.clock(record, found.at)} " if found.at else ""
        message, fix = clip(found.message, 400), clip(found.fix, 200)
        page.paragraph(f"{when}[{found.code}] {message} Fix: {fix}.", x=44)
    lines = [line for line in record.lines[:3] if line.share >= 0.05]
    if lines:
        title = "Most time" if totals.device_idle(record) is None else "The GPUs idle"
        places = (f"{line.share:.0%} at {wording.place_and_doing(line)}" for line in lines)
        page.paragraph(f"{title}: {', '.join(places)}.")
    page.paragraph(wording.unseen_time(record))
    page.paragraph(request.advice(record))
    return page.render()


def of_two_jobs(a: JobRecord, b: JobRecord, now: float) -> str:
    page, sides = Page(), {"A": a, "B": b}
    page.paragraph(compare.verdict(a, b), is_title=True)
    for side, record in sides.items():
        page.text(20, page.y + 18, side, font_weight="bold", fill=_SIDES[side])
        page.paragraph(wording.heading(record, now), x=38)
    _Plot(page, sides, ()).draw()
    for line, was, spent in compare.notable_lines(a, b):
        where = wording.place_and_doing(line)
        page.paragraph(f"{compare.signed(spent - was)} a step in B at {where}.")
    for what, old, new in compare.change_rows(a, b)[:_MAX_CHANGES]:
        page.paragraph(f"Changed: {what}, from {old} to {new}.")
    page.paragraph(compare.about_changes(a, b))
    for side, record in sides.items():
        for found in wording.telling_findings(record)[:2]:
            page.paragraph(f"In {side}: [{found.code}] {clip(found.message, 400)}")
    return page.render()


class Page:
    """It grows downwards. Text is escaped, and has no secrets."""

    def __init__(self) -> None:
        self.y = 10.0  # everything so far lies above it
        self._shapes: list[str] = []

    def _add(self, tag: str, text: str = "", **attributes: object) -> None:
        pairs = " ".join(f'{key.replace("_", "-")}="{value}"' for key, value in attributes.items())
        self._shapes.append(f"<{tag} {pairs}>{text}</{tag}>" if text else f"<{tag} {pairs}/>")

    def text(self, x: float, y: float, words: str, **style: object) -> None:
        safe = escape(printable(masked(words)), False)
        self._add("text", safe, x=f"{x:.1f}", y=f"{y:.1f}", **style)

    def boxes(self, boxes: Iterable[Box], fill: str) -> None:
        outline = "".join(f"M{x:.0f} {y:.1f}h{w:.0f}v{h:.1f}h{-w:.0f}z" for x, y, w, h in boxes)
        if outline:
            self._add("path", d=outline, fill=fill, shape_rendering="crispEdges")

    def line(self, points: Iterable[tuple[float, float]], colour: str, **style: object) -> None:
        outline = "M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in points)
        self._add("path", "", d=outline, stroke=colour, fill="none", **style)

    def badge(self, x: float, y: float, number: int, fill: str) -> None:
        self._add("circle", cx=f"{x:.1f}", cy=f"{y:.1f}", r=8, fill=fill, stroke="white")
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


def _colour(found: Finding) -> str:
    return RED if found.severity == "error" else DARK


def _round_up(value: float) -> float:
    unit = 10.0 ** math.floor(math.log10(value))
    return next(unit * n for n in (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10) if unit * n >= value * 0.999)


class _Plot:
    """Charts below each other that share one axis of time."""

    def __init__(self, page: Page, jobs: dict[str, JobRecord], findings: Sequence[Finding]) -> None:
        self._page, self._findings = page, list(enumerate(findings, 1))
        self._charts = {side: Chart(r) for side, r in jobs.items() if r.ranks and r.attempts}
        self._seconds = max((chart.seconds for chart in self._charts.values()), default=0.0)
        self._drawn: set[str] = set()  # the activities that the legend must explain

    def draw(self) -> None:
        if self._charts:
            self._step_times()
            for side, chart in self._charts.items():
                self._rows(side, chart)
            self._axis_and_legend()

    def _x(self, seconds: float) -> float:
        return LEFT + PLOT * min(max(seconds / self._seconds, 0.0), 1.0)

    def _span(self, began: float, ended: float) -> tuple[int, int]:
        """In whole pixels, so that neighbours touch."""
        x = round(self._x(began))
        return x, max(round(self._x(ended)) - x, 0)

    def _step_times(self) -> None:
        page, charts = self._page, self._charts
        runs = [(side, run) for side, chart in charts.items() for run in chart.step_times()]
        top = page.y + 40
        bottom = page.y = top + (_CHART_HEIGHT if runs else 0)
        if runs:
            times = sorted(seconds for _, run in runs for _, _, seconds in run)
            usual = max(compare.median_step(chart.record) or 0.0 for chart in charts.values())
            # One very long pause must not flatten the rest.
            most = _round_up(max(min(times[-1], 8 * (usual or times[-1])) * 1.05, 1e-6))
            page.text(20, (top + bottom) / 2 + 4, "Step time", font_weight="bold")
            for share in (0, 0.5, 1):
                y = bottom - share * _CHART_HEIGHT
                page.line([(LEFT, y), (LEFT + PLOT, y)], "#dde0e6")
                label = wording.duration(most * share) if share else "0"
                label += " or more" if share == 1 and times[-1] > most else ""
                page.text(LEFT - 8, y + 4, label, text_anchor="end", font_size=11, fill=GREY)
            for side, run in runs:
                points = [
                    (self._x(time), bottom - _CHART_HEIGHT * min(seconds / most, 1.0))
                    for began, ended, seconds in run
                    for time in (began, ended)
                ]
                page.line(points, _SIDES[side], stroke_width=2)
                if side:
                    x, y = points[-1]
                    page.text(x + 4, y + 4, side, font_weight="bold", fill=_SIDES[side])
        for side, chart in charts.items():
            self._restarts(chart, top, bottom, _SIDES[side])
            self._mark_findings(chart, top, bottom)

    def _restarts(self, chart: Chart, top: float, bottom: float, colour: str) -> None:
        marks, free_from = chart.restarts(), 0.0
        if len(marks) > _MAX_RESTART_LINES:  # so many lines would hide the chart
            for x in (self._x(seconds) for seconds, _ in marks):
                self._page.line([(x, bottom - 5), (x, bottom)], colour)
            self._page.text(LEFT, top - 24, "Each tick is a restart", font_size=11, fill=GREY)
            return
        for seconds, label in marks:
            x, width = self._x(seconds), 6.2 * len(label)
            self._page.line([(x, top - 20), (x, bottom + 6)], colour, stroke_dasharray="4 3")
            left = min(x - 4, LEFT + PLOT - width)
            if len(self._charts) == 1 and left >= free_from:
                self._page.text(left, top - 24, label, font_size=11, fill=GREY)
                free_from = left + width + 8

    def _mark_findings(self, chart: Chart, top: float, bottom: float) -> None:
        free_from = math.inf
        for number, found in reversed(self._findings):
            if found.at:
                x, colour = self._x(chart.at(found.at)), _colour(found)
                free_from = min(x, free_from - 17)  # side by side, if they came at about one time
                self._page.line([(free_from, top - 9), (x, top), (x, bottom)], colour, opacity=0.4)
                self._page.badge(free_from, top - 10, number, colour)

    def _rows(self, side: str, chart: Chart) -> None:
        page, rows = self._page, chart.rows()
        if side:
            page.y += 18
            page.text(LEFT, page.y, side, font_weight="bold", fill=_SIDES[side])
        height = min(max((200 if side else 420) // len(rows), 12), 34)
        phases = [(kind, *self._span(began, ended)) for kind, began, ended in chart.phases()]
        boxes: dict[str, list[Box]] = defaultdict(list)  # by activity, in the order of painting
        culprits, gap, page.y = [], 2 if height > 16 else 1, page.y + 8
        for position, row in enumerate(rows):
            if position and rows[position - 1].is_extra and not row.is_extra:
                page.y += 8
            size = (24 if row.is_extra else height) - gap
            culprits += [(row.ranks[0], page.y + size / 2)] if row.is_culprit else []
            self._label(row, size)
            for kind, x, width in phases:
                boxes[kind] += [(x, page.y, width, size)] if width else []
            for stretch, cell in zip(chart.stretches, row.cells, strict=True):
                (x, width), y = self._span(stretch.began, stretch.ended), page.y + size
                for activity, share in cell.items():
                    y -= share * size
                    if share >= 0.02 and width:
                        boxes[activity].append((x, y, width, share * size))
            page.y += size + gap
        for activity, some in boxes.items():
            page.boxes(some, _ACTIVITIES[activity][0])
            self._drawn |= {activity} if some else set()
        for number, found in self._findings:
            middles = [y for rank, y in culprits if rank in found.ranks]
            if found.at and middles:
                page.badge(self._x(chart.at(found.at)), middles[0], number, _colour(found))

    def _label(self, row: data.Row, height: float) -> None:
        first, last = row.ranks[0], row.ranks[-1]
        ranks = f"rank {first}" if first == last else f"{first}-{last}"
        style = {"font_weight": "bold", "fill": RED} if row.is_culprit else {}
        y, size = self._page.y + height / 2 + 4, 11 if height > 14 else 10
        self._page.text(20, y, row.hosts, font_size=size, **style)
        self._page.text(LEFT - 8, y, ranks, text_anchor="end", font_size=size, **style)

    def _axis_and_legend(self) -> None:
        page = self._page
        days = math.ceil(self._seconds / 8 / 86400) * 86400
        tick = next((tick for tick in _TICKS if self._seconds / tick <= 8), days)
        unit = max(unit for unit in _UNITS if unit <= tick)
        for seconds in range(0, int(self._seconds) + 1, tick):
            x, label = self._x(seconds), f"{seconds // unit} {_UNITS[unit]}"
            page.line([(x, page.y), (x, page.y + 5)], DARK)
            page.text(x, page.y + 18, label, text_anchor="middle", font_size=11)
        page.text(20, page.y + 18, "Time that the job has run", font_size=11, fill=GREY)
        page.y += 42
        has_gpus = all(totals.device_idle(c.record) is not None for c in self._charts.values())
        x = LEFT
        for activity, (colour, name) in _ACTIVITIES.items():
            if activity in self._drawn:
                name = "GPU computes" if activity == data.WORK and has_gpus else name
                width = 36 + 6.6 * len(name)
                if x + width > LEFT + PLOT + 20:
                    x, page.y = LEFT, page.y + 18
                page.boxes([(x, page.y - 10, 12, 12)], colour)
                page.text(x + 17, page.y, name, font_size=12)
                x += width
        page.y += 14
