"""What a rank has read and written, which tells whether it saves and resumes."""

from __future__ import annotations

from .records import Record


class Files(Record):
    written: tuple[str, ...] = ()
