"""What `launch --spare-nodes` tells the parents of each step that it starts."""

from __future__ import annotations

from ..base.records import TYPE_CHECKING, Record
from ..base.text import whole_number
from .record import FINISHED, REQUEUED, TIME_LIMIT

if TYPE_CHECKING:
    from collections.abc import MutableMapping

VARIABLE = "RANKBIND_STEP"
LAST_ENDS = (FINISHED, REQUEUED, TIME_LIMIT)  # after any other, `launch` decides what follows


class LaunchStep(Record):
    attempt: int = 0  # its first
    spares: int | None = None  # that are left

    def text(self) -> str:
        return f"{self.attempt},{self.spares}"


def take(environ: MutableMapping[str, str]) -> LaunchStep:
    """It is not meant for a job that a rank starts."""
    attempt, _, spares = environ.pop(VARIABLE, "").partition(",")
    return LaunchStep(whole_number(attempt) or 0, whole_number(spares))
