"""What placement takes and gives."""

from __future__ import annotations

from ..base.hints import Record
from ..machine.model import Device, Seen


class Seat(Record):
    """A rank as its launcher left it."""

    mask: frozenset[int]
    cpuset: frozenset[int]
    devices: tuple[Seen, ...] = ()
    intent: str = "unknown"  # or "asked" by the user, or provably the launcher's "default"
    launcher_mask: frozenset[int] = frozenset()  # the CPUs within which the launcher bound it
    granted_cpus: int | None = None  # what the scheduler gave the job on this node, if it says
    task_cpus: int | None = None  # what was asked for this rank, as by `srun -c`


class Row(Record):
    """Where one rank sits."""

    local_rank: int
    cpus: frozenset[int]
    numa: tuple[int, ...]
    cores: int
    threads: int  # how many can compute at once: its cores, less what is shared or over quota
    devices: tuple[Seen, ...]
    reason: str
    borrowed: bool = False  # it has cores far from its device, or it would have too few

    @property
    def known_devices(self) -> tuple[Device, ...]:
        return tuple(seen.device for seen in self.devices if seen.device)


class Plan(Record):
    rows: tuple[Row, ...]
    action: str  # what was kept or changed, for the job's line
    cpus: frozenset[int]  # all that are ours on this node
    deliberate: bool = False  # the user chose the masks, or switched binding off
    unlocated: str = ""  # the accelerator that we cannot locate, if the masks were kept for it


def homes(devices: tuple[Seen, ...]) -> set[int]:
    """The NUMA nodes next to these devices; empty if unknown."""
    return {numa for seen in devices if seen.device for numa in seen.device.numa}
