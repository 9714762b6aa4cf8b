"""PCI addresses, where sysfs says that a function sits, and whether this process may use it."""

from __future__ import annotations

import os

from ..base import files
from ..base.text import whole_number
from .cpus import read_set
from .model import Core, Device, Locality

ACCELERATOR_CLASSES = ("0300", "0302", "0380", "1200")


def sort_key(address: str) -> tuple[int, ...]:
    """Domain, bus, device and function, or nothing. Domains vary in width, so text sorts badly."""
    try:
        domain, bus, device, function = (int(n, 16) for n in address.replace(".", ":").split(":"))
    except ValueError:
        return ()
    return domain, bus, device, function


def format_address(domain: int, bus: int, device: int, function: int) -> str:
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function:x}"


def canonical(text: str) -> str:
    """Empty if the text is no address."""
    numbers = sort_key(text)
    return format_address(*numbers) if numbers else ""


class Bus:
    """The PCI functions under a root folder."""

    def __init__(self, root: str, cores: tuple[Core, ...], details: bool = False) -> None:
        self.root = root
        self.details = details  # also read what placement does not need, such as UUIDs
        self.folder = f"{root}/sys/bus/pci/devices"
        self._locality = Locality(cores)

    def attribute(self, address: str, name: str) -> str:
        return (files.read(f"{self.folder}/{address}/{name}") or "").lower().removeprefix("0x")

    def is_accelerator(self, address: str) -> bool:
        return self.attribute(address, "class")[:4] in ACCELERATOR_CLASSES

    def address_behind(self, device_link: str) -> str:
        """The function that a class device's `device` link leads to, through virtio too."""
        target = files.link(device_link)
        address = canonical(target.rpartition("/")[2])
        if not address and "virtio" in target:
            parts = files.link(device_link.rpartition("/")[0]).split("/")
            address = next(filter(None, map(canonical, reversed(parts))), "")
        if not address and not target:  # a copy that turned links into folders
            slot = files.table(files.read(f"{device_link}/uevent"), "=").get("PCI_SLOT_NAME", "")
            address = canonical(slot)
        return address

    def numa(self, address: str) -> tuple[int, ...]:
        stated = whole_number(self.attribute(address, "numa_node"))
        near = None
        if stated not in self._locality.with_cpus:
            near = read_set(f"{self.folder}/{address}", "local_cpulist", "local_cpus")
        return self._locality.of(near or (), stated)

    def bridges(self, address: str) -> tuple[str, ...]:
        parts = files.link(f"{self.folder}/{address}").split("/")[:-1]
        return tuple(part for part in parts if ":" in part)

    def is_reachable(self, node: str) -> bool:
        """Whether this process may use a device file such as /dev/nvidia0, without opening it.

        On this machine `access` answers, since it honours the device cgroup. In a copied tree, a
        missing file means a hidden device only if other files of its kind were copied.
        """
        if not self.root:
            return os.access(node, os.R_OK | os.W_OK)
        folder, kind = os.path.split(self.root + node.rstrip("0123456789"))
        is_copied = any(name.startswith(kind) for name in files.names(folder))
        return not is_copied or os.path.lexists(self.root + node)

    def device(self, vendor: str, address: str) -> Device:
        return Device(vendor, address, self.numa(address), bridges=self.bridges(address))
