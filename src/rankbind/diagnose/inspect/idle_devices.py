"""GPUs that Slurm has given to a job, and that the job does not use."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterable

from ...base import procfs
from ...base.text import count
from ...findings.catalogue import Finding
from ...findings.observations import Node
from . import proc_files

_START_UP = 300.0  # seconds in which a rank may still be importing, or preparing its data
_GRANTS = ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS")


def _age(pid: int) -> float:
    if not (ticks := procfs.start_time(pid)):
        return 0.0
    return time.clock_gettime(time.CLOCK_BOOTTIME) - int(ticks) / os.sysconf("SC_CLK_TCK")


def of_job(node: Node, ranks: Iterable[int], processes: Iterable[int]) -> Finding | None:
    """`processes` are all of the user's, since a rank's child or another step may use a GPU."""
    if not node.visible_devices or min(map(_age, ranks)) < _START_UP:
        return None
    used = {
        device.pci
        for pid in processes
        for device in proc_files.open_devices(pid, procfs.maps(pid), node.machine)
    }
    return judge(node, used)


def judge(node: Node, used: Collection[str]) -> Finding | None:
    """Without a grant, the devices that a rank sees are not the job's to use."""
    held = {device.pci for device in node.visible_devices}
    idle = held.difference(used)
    if not idle or not any(node.variables.get(name) for name in _GRANTS):
        return None
    evidence = f"no process uses {len(idle)} of the job's {count(len(held), 'GPU')} on this node"
    return Finding("idle-devices", evidence, "start a rank for each GPU, or request fewer")
