"""A `Machine` from /sys and /proc, or from a folder that stands for /."""

from __future__ import annotations

import os

from ..base import cpulist, files
from . import cpus, nics, pci
from .cgroup import Cgroups
from .model import Device, Machine, Numa
from .vendors import VENDORS


def read(root: str = "", details: bool = False) -> Machine:
    """An empty `root` is this machine, as this process may use it.

    Without `details`, a device of this machine may lack its model, UUID and number.
    """
    cgroups = Cgroups(root)
    cpuset = cgroups.cpuset("cpus")
    numa, numa_of = cpus.read_numa(root)
    cores = cpus.read_cores(root, numa_of, cpuset or frozenset())
    numa = numa or (Numa(0, True, {}),)
    online = frozenset().union(*[core.cpus for core in cores])
    status = files.table(files.read(f"{root}/proc/self/status"))
    memory = cpulist.parse_list(status.get("Mems_allowed_list", "")) or cgroups.cpuset("mems")
    allowed = cpuset or online
    if root:  # a copy has no process to ask for its affinity
        allowed &= cpulist.parse_list(status.get("Cpus_allowed_list", "")) or allowed
    bus = pci.Bus(root, cores, details or bool(root))
    devices: list[Device] = []
    for vendor in VENDORS:
        if any(os.path.exists(root + path) for path in vendor.driver_paths):
            devices += vendor.module().read(bus)
    driverless: list[str] = []
    if not devices:
        from . import other_accelerators

        driverless = other_accelerators.read(bus)
    quota = cgroups.quota()
    return Machine(
        cores=cores,
        numa=numa,
        allowed_cpus=allowed & online or online,
        allowed_memory=memory or frozenset(entry.id for entry in numa),
        devices=tuple(devices),
        nics=tuple(nics.read(bus)),
        cpu_quota=quota[0] if quota else None,
        unordered_vendors=tuple({device.vendor: None for device in devices if not device.pci}),
        driverless=tuple(driverless),
        cpu_only=not devices and not driverless,
    )
