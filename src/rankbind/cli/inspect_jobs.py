"""`rankbind inspect` on several jobs."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Sequence

from ..base.options import Options
from ..base.text import clip, count, say_unmasked
from ..diagnose.inspect import many_jobs
from ..diagnose.inspect.many_jobs import JobRow
from ..findings.catalogue import exit_status
from .screen import Screen

_LOG_INTERVAL = 5.0
_NARROWEST_EVIDENCE = 60


class _Progress:
    """On a terminal one line that changes; in a log, a line now and then."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._said_at = time.monotonic()

    def __call__(self, done: int, total: int) -> None:
        text = f"inspected {done} of {count(total, 'job')}"
        if self._is_terminal:
            shown = f"rankbind: {text}" if done < total else ""
            print(f"\r\x1b[K{shown}", end="", file=sys.stderr, flush=True)
        elif done < total and time.monotonic() - self._said_at > _LOG_INTERVAL:
            self._said_at = time.monotonic()
            say_unmasked(text)


def main(options: Options) -> int:
    rows = many_jobs.survey(options, _Progress())
    if options.json:
        jobs = [{**r._asdict(), "findings": [f.as_json() for f in r.findings]} for r in rows]
        print(json.dumps({"jobs": jobs}))
    else:
        _show(rows, is_narrowed=bool(os.geteuid()) and "," not in (options.job or ""))
    return exit_status(found for row in rows for found in row.findings)


def _cells(row: JobRow) -> list[str]:
    codes = list(dict.fromkeys(found.code for found in row.findings)) or ["none"]
    finding = codes[0] + (f" +{len(codes) - 1}" if len(codes) > 1 else "")
    return [row.id, row.user or "-", str(row.nodes or "-"), str(row.ranks or "-"), finding]


def _show(rows: Sequence[JobRow], is_narrowed: bool) -> None:
    """A job never takes a second line, so that `grep` and `head` work."""
    screen = Screen()
    table = [["job", "user", "nodes", "ranks", "finding"], *map(_cells, rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    heading, *lines = ("  ".join(map(str.ljust, cells, widths)) for cells in table)
    room = max(screen.width - len(heading) - 2, _NARROWEST_EVIDENCE)
    screen.line(heading.rstrip() if rows else "No job runs.", "bold")
    for row, line in zip(rows, lines, strict=True):
        evidence = clip(row.findings[0].evidence, room) if row.findings else ""
        screen.line(f"{line}  {evidence}".rstrip())
    notes = ["Only your own jobs are shown; root sees all."] if is_narrowed else []
    if rows and rows[0].findings:
        notes.append("`rankbind inspect --job ID` shows a job's findings in full, with fixes.")
    for note in ["", *notes] if notes else ():
        screen.line(note)
