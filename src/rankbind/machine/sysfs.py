"""A `Machine` from /sys and /proc, or from a folder that stands for /."""

from __future__ import annotations

import os

from ..base import cpulist, files
from . import cpus, nics, pci
from .cgroup import Cgroups
from .model import VENDORS, Device, Machine, Numa
from .visible import vendor_module

# A vendor's module is imported only if one of its drivers' folders exists.
_DRIVERS = {
    "nvidia": ("/proc/driver/nvidia",),
    "amd": ("/sys/devices/virtual/kfd", "/sys/class/kfd"),
    "gaudi": ("/sys/class/accel", "/sys/class/habanalabs"),
    "intel": ("/sys/class/drm",),
}


def read(root: str = "") -> Machine:
    """An empty `root` is this machine, as this process may use it."""
    numa, node_of = cpus.read_numa(root)
    cores = cpus.read_cores(root, node_of)
    numa = numa or (Numa(0, True, {}),)
    online = frozenset(cpu for core in cores for cpu in core.cpus)
    cgroups = Cgroups(root)
    status = files.table(files.read(f"{root}/proc/self/status"))
    memory = cpulist.parse_list(status.get("Mems_allowed_list", "")) or cgroups.cpuset("mems")
    allowed = cgroups.cpuset("cpus") or online
    if root:  # a copy has no process to ask for its affinity
        allowed &= cpulist.parse_list(status.get("Cpus_allowed_list", "")) or allowed
    bus = pci.Bus(root, cores)
    devices: list[Device] = []
    for vendor in VENDORS:
        if any(os.path.isdir(root + folder) for folder in _DRIVERS[vendor]):
            devices += vendor_module(vendor).read(bus)
    driverless: list[str] = []
    if not devices:
        from . import other_accelerators

        driverless = other_accelerators.read(bus)
    quota = cgroups.quota()
    return Machine(
        cores=cores,
        numa=numa,
        allowed_cpus=allowed & online or online,
        allowed_memory=memory or frozenset(node.id for node in numa),
        devices=tuple(devices),
        nics=tuple(nics.read(bus)),
        cpu_quota=quota[0] if quota else None,
        driverless=tuple(driverless),
        cpu_only=not devices and not driverless,
    )
