"""What the hook sees of torch's DataLoader."""

from __future__ import annotations

from .records import Record


class Loader(Record):
    batches: int = 0  # that the main thread has fetched
