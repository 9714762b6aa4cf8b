"""The terminal: tables and findings, in colour only where somebody is looking.

It needs no package, as the single file has none.
"""

from __future__ import annotations

import os
import shutil
import sys
import textwrap
import time
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from ..base.text import count, masked, printable, say_unmasked
from ..findings.catalogue import Finding

_STYLES = {"bold": "1", "red": "31", "green": "32", "yellow": "33"}
_GAP = "  "
_PROGRESS_INTERVAL = 5.0  # seconds between two lines in a log


def aligned(rows: Sequence[Sequence[str]], gap: str = _GAP, widest: int = sys.maxsize) -> list[str]:
    """One line for each row. Unlike a table it is never folded, so `grep` and `sort` work on it."""
    widths = [min(max(map(len, column)), widest) for column in zip(*rows, strict=True)]
    return [gap.join(map(str.ljust, row, widths)) for row in rows]


class Progress:
    """A count on stderr. On a terminal it is one line that changes; a log gets one now and then."""

    def __init__(self, verb: str, noun: str) -> None:
        self._verb, self._noun, self._said_at = verb, noun, time.monotonic()

    def __call__(self, done: int, total: int) -> None:
        text = f"{self._verb} {done} of {count(total, self._noun)}"
        if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            shown = f"rankbind: {text}" if done < total else ""
            print(f"\r\x1b[K{shown}", end="", file=sys.stderr, flush=True)
        elif done < total and time.monotonic() - self._said_at > _PROGRESS_INTERVAL:
            self._said_at = time.monotonic()
            say_unmasked(text)


class Screen:
    def __init__(self) -> None:
        on_terminal = sys.stdout.isatty()
        self._has_colour = (
            on_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        )
        self._columns = shutil.get_terminal_size().columns if on_terminal else 80
        self.width = min(self._columns, 100)

    def line(self, text: str = "", style: str = "") -> None:
        self._print(printable(masked(text)).rstrip(), style)

    def _print(self, text: str, style: str) -> None:
        """Text is masked before it is wrapped, which could cut a secret in two."""
        if style and self._has_colour:
            codes = ";".join(_STYLES[word] for word in style.split())
            text = f"\x1b[{codes}m{text}\x1b[0m"
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding))

    def paragraph(self, text: str, style: str = "", indent: str = "") -> None:
        """Flags stay in one piece, so that they can be copied."""
        wrapper = textwrap.TextWrapper(self.width, indent, indent, break_on_hyphens=False)
        for line in wrapper.wrap(printable(masked(text))):
            self._print(line, style)

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """The widest columns are folded until the table fits."""
        body = [[printable(masked(str(cell))) or "-" for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(headings, *body, strict=True)]
        room = max(self._columns - len(_GAP) * (len(widths) - 1), len(widths))
        while sum(widths) > room:
            widths[widths.index(max(widths))] -= 1
        wrappers = [textwrap.TextWrapper(width or 1, break_on_hyphens=False) for width in widths]
        for row in (headings, *body):
            folded = (wrapper.wrap(cell) for wrapper, cell in zip(wrappers, row, strict=True))
            for parts in zip_longest(*folded, fillvalue=""):
                text = _GAP.join(map(str.ljust, parts, widths)).rstrip()
                self._print(text, "bold" if row is headings else "")

    def finding(self, finding: Finding, when: str = "") -> None:
        self.line()
        colour = "bold red" if finding.severity == "error" else "bold yellow"
        self.line(f"{finding.severity} [{finding.code}] {when}", colour)
        self.paragraph(finding.message, indent="  ")
        for line in finding.details:
            self.line(f"  {line}")
        self.paragraph(f"Fix: {finding.fix}.", "green", indent="  ")
