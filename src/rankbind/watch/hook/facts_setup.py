"""What a rank runs with, for comparing two jobs."""

from __future__ import annotations

from .records import Record


class Setup(Record):
    python: str = ""
