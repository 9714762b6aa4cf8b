"""NVIDIA: CUDA's order, MIG instances, and CUDA_VISIBLE_DEVICES."""

from __future__ import annotations

from ..base.records import TYPE_CHECKING
from ..base.text import shown, whole_number
from .model import Device, Seen, View
from .nvidia_driver import information, read, uuid_in

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

__all__ = ["isolate", "read", "view"]

MASK = "CUDA_VISIBLE_DEVICES"
_NUMBERS_EACH_INSTANCE = 570  # before this driver, a process has one MIG instance at most
_UUID_LENGTH = 40


def view(devices: Sequence[Device], environ: Mapping[str, str], live: bool) -> View:
    entries = [entry.strip() for entry in environ.get(MASK, "").split(",")]
    one_instance = 0 < devices[0].driver < _NUMBERS_EACH_INSTANCE
    if entries[0].startswith(("GPU-", "MIG-")):
        found = _by_uuid(devices, entries, live)
        return found._replace(one_at_a_time=one_instance and entries[0].startswith("MIG-"))
    partitioned = [device for device in devices if device.instances]
    if partitioned and one_instance:
        devices = partitioned[:1]
    elif partitioned:
        devices = [d._replace(part=part) for d in devices for part in range(d.instances or 1)]
    indexes = _indexes(entries, len(devices)) if MASK in environ else range(len(devices))
    doubt = _doubt_about_order(devices, environ)
    seen = [Seen(i, None if doubt else devices[n], str(n)) for i, n in enumerate(indexes)]
    return View("nvidia", tuple(seen), doubt)


def _doubt_about_order(devices: Sequence[Device], environ: Mapping[str, str]) -> str:
    if len({bool(device.instances) for device in devices}) > 1:
        return (
            f"CUDA's order of MIG instances among whole GPUs is unknown; UUIDs in {MASK} settle it"
        )
    models = sorted({device.model for device in devices} - {"", "Unknown"})
    if len(models) > 1 and environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        return (
            f"CUDA orders mixed models ({', '.join(models)}) by its own guess of their speed; "
            "CUDA_DEVICE_ORDER=PCI_BUS_ID settles it"
        )
    return ""


def _indexes(entries: list[str], count: int) -> list[int]:
    """Reads the mask's indexes as CUDA does.

    An entry need only begin with an integer. An invalid entry ends the list, and a repeated one
    hides all GPUs.
    """
    indexes: list[int] = []
    for entry in entries:
        entry = entry.removeprefix("+")
        index = whole_number(entry[: len(entry) - len(entry.lstrip("0123456789"))])
        if index in indexes:
            return []
        if index is None or index >= count:
            break
        indexes.append(index)
    return indexes


class _Uuids:
    """Finds the GPUs behind a mask's entries, asking the driver no more than it must."""

    def __init__(self, devices: Sequence[Device], entries: Sequence[str], live: bool) -> None:
        self._devices = devices
        self._entries = entries
        self._live = live
        self._known = {device.pci: device.uuid for device in devices if device.uuid or not live}
        self._from_nvml: dict[str, str] | None = None

    def matches(self, entry: str) -> list[Device] | None:
        """The GPUs that a UUID or its prefix names. None if that cannot be found out."""
        if not entry.startswith("MIG-") or entry.startswith("MIG-GPU-"):
            prefix = entry.removeprefix("MIG-").partition("/")[0].lower()
            matches = []
            for device in self._devices:
                if self._uuid(device).lower().startswith(prefix):
                    matches.append(device)
                    if len(prefix) == _UUID_LENGTH:
                        break
            if matches or all(map(self._uuid, self._devices)):
                return matches
        address = self._ask_nvml().get(entry)
        return [device for device in self._devices if address and device.pci == address] or None

    def _uuid(self, device: Device) -> str:
        if device.pci not in self._known:
            self._known[device.pci] = uuid_in(information("", device.pci))
        return self._known[device.pci]

    def _ask_nvml(self) -> dict[str, str]:
        if self._live and self._from_nvml is None:
            try:
                from . import nvml
            except ImportError:  # a Python without ctypes
                return {}
            self._from_nvml = nvml.addresses(self._entries)
        return self._from_nvml or {}


def _by_uuid(devices: Sequence[Device], entries: list[str], live: bool) -> View:
    uuids = _Uuids(devices, entries, live)
    seen: list[Seen] = []
    doubt = ""
    for entry in entries:
        if not entry.startswith(entries[0][:4]):
            break
        if entry in (earlier.selector for earlier in seen):
            return View("nvidia")
        matches = uuids.matches(entry)
        if matches is None:
            doubt = f"only NVML, on the node itself, can place {shown(MASK, entry)}"
            seen.append(Seen(len(seen), None, entry))
        elif len(matches) == 1:
            siblings = sum(s.device is not None and s.device.pci == matches[0].pci for s in seen)
            seen.append(Seen(len(seen), matches[0]._replace(part=siblings), entry))
        else:
            break
    return View("nvidia", tuple(seen), doubt)


def isolate(chosen: Sequence[Seen], environ: Mapping[str, str]) -> dict[str, str]:
    return {MASK: ",".join(seen.selector for seen in chosen)}
