"""Gaudi: a rank takes a module id, which is not the kernel's device number."""

from __future__ import annotations

from ..base import files
from ..base.hints import Mapping, Sequence
from ..base.text import whole_number
from . import pci
from .model import Device, Seen, View, in_order

_CLASSES = (("accel", "accel", "/dev/accel/accel"), ("habanalabs", "hl", "/dev/hl"))


def read(bus: pci.Bus) -> list[Device]:
    devices: dict[str, Device] = {}
    for name, prefix, path in _CLASSES:
        folder = f"{bus.root}/sys/class/{name}"
        for number in files.numbered(folder, prefix):
            entry = f"{folder}/{prefix}{number}"
            address = pci.canonical(_fact(entry, "pci_addr"))
            address = address or bus.address_behind(f"{entry}/device")
            if address and bus.attribute(address, "vendor") == "1da3":  # others use `accel` too
                reachable = bus.is_reachable(f"{path}{number}")
                module = whole_number(_fact(entry, "module_id"))
                device = bus.device("gaudi", address)._replace(number=module, reachable=reachable)
                devices.setdefault(address, device)
    return in_order(sorted(devices.values(), key=lambda device: device.number or 0))


def _fact(entry: str, name: str) -> str:
    return files.read(f"{entry}/device/{name}") or files.read(f"{entry}/{name}") or ""


def view(devices: Sequence[Device], environ: Mapping[str, str], live: bool) -> View:
    if any(device.number is None for device in devices):
        unknown = tuple(Seen(index, None, str(index)) for index in range(len(devices)))
        return View("gaudi", unknown, "this Gaudi driver does not report module ids")
    modules = {device.number: device for device in devices}
    mask = environ.get("HLS_MODULE_ID") or environ.get("HABANA_VISIBLE_MODULES")
    wanted = map(whole_number, mask.split(",")) if mask else modules
    chosen = [modules[module] for module in dict.fromkeys(wanted) if module in modules]
    return View("gaudi", tuple(Seen(i, d, str(d.number)) for i, d in enumerate(chosen)))


def isolate(chosen: Sequence[Seen], environ: Mapping[str, str]) -> dict[str, str]:
    """HABANA_VISIBLE_MODULES is indexed by local rank, so it must stay whole."""
    return {"HLS_MODULE_ID": chosen[0].selector}
