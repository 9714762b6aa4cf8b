"""What the hook reads of torch's own state."""

from __future__ import annotations

from .records import Record


class TorchState(Record):
    debug_settings: tuple[str, ...] = ()
