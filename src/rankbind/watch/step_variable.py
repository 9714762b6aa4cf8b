"""What `launch --spare-nodes` tells the parents of each step that it starts."""

from __future__ import annotations

from ..base.hints import MutableMapping, Record
from ..base.text import whole_number
from .record import FINISHED, REQUEUED, TIME_LIMIT

VARIABLE = "RANKBIND_STEP"
LAST_ENDS = (FINISHED, REQUEUED, TIME_LIMIT)  # after any other, `launch` decides what follows


class LaunchStep(Record):
    attempt: int = 0  # the number of the step's first attempt
    spares: int | None = None  # how many spare hosts are left
    bad_hosts: tuple[str, ...] = ()  # those that spares have replaced

    def text(self) -> str:
        return ",".join([str(self.attempt), str(self.spares), *self.bad_hosts])


def take(environ: MutableMapping[str, str]) -> LaunchStep:
    """Removes the variable, so that a job which a rank starts does not inherit it."""
    attempt, spares, *hosts = f"{environ.pop(VARIABLE, '')},".split(",")
    return LaunchStep(whole_number(attempt) or 0, whole_number(spares), tuple(filter(None, hosts)))
