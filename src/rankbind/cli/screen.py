"""The terminal: tables and findings, in colour only where somebody is looking."""

from __future__ import annotations

import os
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from ..base.errors import MissingPackage
from ..base.text import printable
from ..findings.catalogue import Finding

if TYPE_CHECKING:
    from rich.console import Console


def console(stderr: bool = False) -> Console:
    try:
        from rich.console import Console
    except ModuleNotFoundError:
        raise MissingPackage.needed_by("output other than --json", "rich") from None
    on_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr,
        force_terminal=on_terminal,
        color_system="standard" if on_terminal and not os.environ.get("NO_COLOR") else None,
        width=None if on_terminal else 80,
        markup=False,  # names and command lines are text, whatever they look like
        emoji=False,
        highlight=False,
    )


class Screen:
    def __init__(self) -> None:
        self.console = console()
        self.width = min(self.console.width, 100)

    def line(self, text: str = "", style: str = "") -> None:
        self.console.print(printable(text), style=style or None, soft_wrap=True)

    def paragraph(self, text: str, style: str = "", indent: str = "") -> None:
        """Flags stay in one piece, so that they can be copied."""
        wrapper = textwrap.TextWrapper(self.width, indent, indent, break_on_hyphens=False)
        for line in wrapper.wrap(printable(text)):
            self.line(line, style)

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        from rich.table import Table

        table = Table(box=None, pad_edge=False, header_style="bold")
        for heading in headings:
            table.add_column(heading, overflow="fold")
        for row in rows:
            table.add_row(*(printable(str(cell)) or "-" for cell in row))
        for segments in self.console.render_lines(table, pad=False):
            text = "".join(segment.text for segment in segments).rstrip()
            self.line(text, "bold" if any(s.style and s.style.bold for s in segments) else "")

    def finding(self, finding: Finding, when: str = "") -> None:
        self.line()
        colour = "bold red" if finding.severity == "error" else "bold yellow"
        self.line(f"{finding.severity} [{finding.code}] {when}".rstrip(), colour)
        self.paragraph(finding.message, indent="  ")
        self.paragraph(f"Fix: {finding.fix}.", "green", indent="  ")


def finding_json(finding: Finding) -> dict[str, object]:
    return {
        name: getattr(finding, name) for name in ("code", "severity", "message", "fix", "hosts")
    }
