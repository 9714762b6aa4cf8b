"""AMD: KFD's topology, whose order is not PCI order, and the stacked ROCr and HIP masks."""

from __future__ import annotations

import os

from ..base import files
from ..base.hints import Mapping, Sequence
from ..base.text import whole_number
from . import pci
from .model import Device, Seen, View

ROCR_MASK = "ROCR_VISIBLE_DEVICES"
HIP_MASKS = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")  # HIP reads the first that is set
_TOPOLOGIES = ("/sys/devices/virtual/kfd/kfd/topology/nodes", "/sys/class/kfd/kfd/topology/nodes")
# `gfx_target_version` of the graphics in Ryzen and older processors. The MI300A is not listed.
_INTEGRATED = (70000, 80001, 90002, 90012, 100303, 100305, 100306, 100307, 110003)
_INTEGRATED_FAMILY = 1105  # RDNA 3.5


def read(bus: pci.Bus) -> list[Device]:
    folder = next((bus.root + path for path in _TOPOLOGIES if os.path.isdir(bus.root + path)), None)
    devices: list[Device] = []
    parts: dict[str, int] = {}
    for entry in files.numbered(folder) if folder else ():
        # A device cgroup makes a hidden GPU's properties unreadable.
        table = files.table(files.read(f"{folder}/{entry}/properties"), " ")
        facts = {key: whole_number(value) or 0 for key, value in table.items()}
        if not facts.get("simd_count"):
            continue
        location = facts.get("location_id", 0)
        slot = (facts.get("domain", 0), location >> 8 & 0xFF, location >> 3 & 0x1F)
        address = pci.format_address(*slot, location & 7)
        # On a partitioned GPU the function's bits number the partition.
        if location & 7 and not bus.is_accelerator(address):
            address = pci.format_address(*slot, 0)
        parts[address] = parts.get(address, -1) + 1
        minor = facts.get("drm_render_minor")
        device = bus.device("amd", address)._replace(
            order=entry,
            part=parts[address],
            uuid=_uuid(table),
            number=minor,
            reachable=not minor or bus.is_reachable(f"/dev/dri/renderD{minor}"),
            integrated=_is_integrated(facts),
        )
        devices.append(device)
    return devices


def _is_integrated(facts: dict[str, int]) -> bool:
    target = facts.get("gfx_target_version", 0)
    if target:
        return target in _INTEGRATED or target // 100 == _INTEGRATED_FAMILY
    return facts.get("cpu_cores_count", 0) > 0  # older kernels list CPU and graphics as one


def _uuid(table: dict[str, str]) -> str:
    text = table.get("unique_id", "")
    return f"GPU-{int(text):016x}" if text.isdigit() and len(text) <= 20 and int(text) else ""


def view(devices: Sequence[Device], environ: Mapping[str, str], live: bool) -> View:
    indexes = list(range(len(devices)))
    if ROCR_MASK in environ:
        indexes = _rocr(devices, environ[ROCR_MASK])
    mask = next((environ[name] for name in HIP_MASKS if name in environ), None)
    if mask is not None:
        indexes = [indexes[index] for index in _hip([devices[i] for i in indexes], mask)]
    seen = [Seen(i, devices[n], str(n)) for i, n in enumerate(indexes)]
    # HIP numbers built-in graphics too, but where there is a real GPU no rank should get it.
    discrete = [entry for entry in seen if entry.device and not entry.device.integrated]
    return View("amd", tuple(discrete or seen))


def _rocr(devices: Sequence[Device], mask: str) -> list[int]:
    """ROCr takes indexes and unique UUID prefixes. An invalid or repeated entry ends the list."""
    indexes: list[int] = []
    for entry in mask.upper().split(","):
        index = whole_number(entry)
        if (prefix := entry.strip()).startswith("GPU-") and len(prefix) > 4:
            matches = [
                i for i, device in enumerate(devices) if device.uuid.upper().startswith(prefix)
            ]
            index = matches[0] if len(matches) == 1 else None
        if index is None or index >= len(devices) or index in indexes:
            break
        indexes.append(index)
    return indexes


def _hip(devices: Sequence[Device], mask: str) -> list[int]:
    """HIP takes plain integers, and UUID prefixes, for which the first matching GPU counts.

    An invalid entry ends the list; a repeat is skipped.
    """
    numbers = {str(index): index for index in range(len(devices))}
    indexes = []
    for entry in mask.split(","):
        index = numbers.get(entry)
        if entry.startswith("GPU-"):
            index = next((i for i, d in enumerate(devices) if d.uuid.startswith(entry)), None)
        if index is None:
            break
        indexes.append(index)
    return list(dict.fromkeys(indexes))


def isolate(chosen: Sequence[Seen], environ: Mapping[str, str]) -> dict[str, str]:
    """HIP's mask counts only the GPUs that ROCr's mask leaves, so it is renumbered too."""
    renumbered = ",".join(map(str, range(len(chosen))))
    masks = {name: renumbered for name in HIP_MASKS if name in environ}
    return {ROCR_MASK: ",".join(seen.selector for seen in chosen), **masks}
