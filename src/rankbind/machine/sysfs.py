"""A `Machine` from /sys and /proc, or from a folder that stands for /."""

from __future__ import annotations

import os

from ..base import cpulist, files
from . import cpus, pci
from .cgroup import Cgroups
from .model import Device, Machine, Nic, Numa, cpus_in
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
    online = cpus_in(cores)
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
        nics=tuple(_nics(bus)),
        cpu_quota=quota[0] if quota else None,
        unordered_vendors=tuple({device.vendor: None for device in devices if not device.pci}),
        driverless=tuple(driverless),
        cpu_only=not devices and not driverless,
    )


def nic_kind(vendor: str, rdma: bool, infiniband: bool) -> str:
    """`vendor` is a PCI id."""
    if vendor == "17db":
        return "slingshot"
    if not rdma:
        return "ethernet"
    return "efa" if vendor == "1d0f" else "infiniband" if infiniband else "roce"


def _nics(bus: pci.Bus) -> list[Nic]:
    """One adapter for each PCI function that is up, under the name that users know it by."""
    classes = f"{bus.root}/sys/class"
    found: dict[str, tuple[str, str] | None] = {}
    for name in files.names(f"{classes}/infiniband"):
        address = bus.address_behind(f"{classes}/infiniband/{name}/device")
        ports = f"{classes}/infiniband/{name}/ports"
        states = {
            n: files.read(f"{ports}/{n}/state") or "ACTIVE" for n in files.names(ports) or ["1"]
        }
        port = next((n for n, state in states.items() if state.endswith("ACTIVE")), None)
        infiniband = files.read(f"{ports}/{port}/link_layer") != "Ethernet"
        kind = nic_kind(bus.attribute(address, "vendor"), True, infiniband)
        found.setdefault(address, (name, kind) if port else None)
    for name in files.names(f"{classes}/net"):
        address = bus.address_behind(f"{classes}/net/{name}/device")
        is_new = address and address not in found
        if is_new and files.read(f"{classes}/net/{name}/operstate") != "down":
            found[address] = (name, nic_kind(bus.attribute(address, "vendor"), False, False))
    for name in files.names(f"{classes}/cxi"):
        address = bus.address_behind(f"{classes}/cxi/{name}/device")
        found[address] = ((found.get(address) or (name,))[0], "slingshot")
    return [
        Nic(entry[0], address, entry[1], bus.numa(address), bus.bridges(address))
        for address, entry in sorted(found.items())
        if address and entry
    ]
