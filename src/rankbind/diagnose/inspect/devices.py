"""Which GPUs a process has open, and which of those that Slurm has given a job stay unused."""

from __future__ import annotations

import os
import re
import time
from collections import Counter
from collections.abc import Collection, Iterable

from ...base import procfs
from ...base.text import count
from ...findings.catalogue import Finding
from ...findings.observations import Node
from ...machine.model import Device, Machine
from ...machine.pci import Bus
from ...machine.vendors import VENDORS

_DEVICE_NODES = [(vendor.name, node) for vendor in VENDORS for node in vendor.device_nodes]
_PREFIXES = "|".join(re.escape(node.prefix) for _, node in _DEVICE_NODES)
_DEVICE_PATH = re.compile(rf"({_PREFIXES})(\d+)$", re.MULTILINE)
_START_UP = 300.0  # seconds in which a rank may still be importing, or preparing its data
_GRANTS = ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS")


def open_devices(pid: int, maps: str, machine: Machine) -> list[Device]:
    """Runtimes open every visible device once, and the one that they use many times over."""
    links = procfs.open_files(pid).values()
    uses = Counter(_DEVICE_PATH.findall("\n".join([*links, maps])))
    most = max(uses.values(), default=0)
    busiest = (device_file for device_file, times in uses.items() if 2 * times > most)
    devices = (_device(prefix, int(number), machine) for prefix, number in busiest)
    return sorted(filter(None, devices), key=lambda device: device.order)


def _device(prefix: str, number: int, machine: Machine) -> Device | None:
    for vendor, node in _DEVICE_NODES:
        if node.prefix != prefix:
            continue
        own = [device for device in machine.devices if device.vendor == vendor]
        if node.sysfs_prefix:
            address = Bus("", machine.cores).address_behind(f"{node.sysfs_prefix}{number}/device")
            matches = [device for device in own if device.pci == address]
        else:
            matches = [device for device in own if device.number == number]
        if matches:
            return matches[0]
    return None


def _age(pid: int) -> float:
    if not (ticks := procfs.start_time(pid)):
        return 0.0
    return time.clock_gettime(time.CLOCK_BOOTTIME) - int(ticks) / os.sysconf("SC_CLK_TCK")


def idle_in_job(node: Node, ranks: Iterable[int], processes: Iterable[int]) -> Finding | None:
    """`processes` are all of the user's, since a rank's child or another step may use a GPU."""
    if not node.visible_devices or min(map(_age, ranks)) < _START_UP:
        return None
    opened = (open_devices(pid, procfs.maps(pid), node.machine) for pid in processes)
    return idle_finding(node, {device.pci for devices in opened for device in devices})


def idle_finding(node: Node, used: Collection[str]) -> Finding | None:
    """Without a grant, the devices that a rank sees are not the job's to use."""
    held = {device.pci for device in node.visible_devices}
    idle = held.difference(used)
    if not idle or not any(node.variables.get(name) for name in _GRANTS):
        return None
    evidence = f"no process uses {len(idle)} of the job's {count(len(held), 'GPU')} on this node"
    return Finding("idle-devices", evidence, "start a rank for each GPU, or request fewer")
