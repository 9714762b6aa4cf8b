"""Whether a job's own GPUs and InfiniBand ports have failed since it began.

A faulty device can block any process that asks about it, so a child process does the asking
(`health_helper.py`). It checks about once a second, and at once on an Xid or a request. It writes
lines of `KIND TEXT`, which `watch/driver/own_devices.py` reads without ever waiting.
"""

from __future__ import annotations

from ..base.hints import Record

# The kinds of line. ASKING names the device that is asked next, in case it never answers. DONE ends
# a check, and counts the requests that the child had read before it began that check.
ASKING, DONE = "asking", "done"
FAULT, XID, THROTTLED, UNCHECKED = "fault", "xid", "throttled", "unchecked"


class Xid(Record):
    """An error that a GPU has reported, and that does not make it unfit for another attempt."""

    pci: str
    number: int


class Throttle(Record):
    """A GPU's clocks were lowered for this share of the last `seconds`."""

    pci: str
    cause: str  # such as "heat"
    share: float
    seconds: float


class Health(Record):
    faults: tuple[str, ...] = ()  # clauses, such as "InfiniBand port mlx5_0/1 went down"
    throttled: tuple[Throttle, ...] = ()
    unchecked: str = ""  # why some devices were not checked
    xids: tuple[Xid, ...] = ()
    is_pending: bool = False  # a requested check is under way, and may still find a fault
