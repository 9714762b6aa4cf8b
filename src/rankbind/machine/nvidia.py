"""NVIDIA: the driver's procfs, CUDA's order, and CUDA_VISIBLE_DEVICES."""

from __future__ import annotations

from ..base import files
from ..base.records import TYPE_CHECKING
from ..base.text import shown, whole_number
from . import device_nodes, pci
from .model import Device, Seen, View, in_order

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

MASK = "CUDA_VISIBLE_DEVICES"
DRIVER = "/proc/driver/nvidia/gpus"


def read(bus: pci.Bus) -> list[Device]:
    devices = []
    names = [name for name in files.names(bus.root + DRIVER) if pci.parse(name)]
    for name in sorted(names, key=pci.sort_key):
        facts = files.table(files.read(f"{bus.root}{DRIVER}/{name}/information"))
        if facts.get("GPU Excluded", "No") != "No":
            continue
        minor, uuid = whole_number(facts.get("Device Minor", "")), facts.get("GPU UUID", "")
        reachable = minor is None or device_nodes.reachable(
            bus.root, f"/dev/nvidia{minor}", "nvidia"
        )
        device = bus.device("nvidia", pci.canonical(name))._replace(
            number=minor, reachable=reachable
        )
        devices.append(
            device._replace(model=facts.get("Model", ""), uuid="" if "?" in uuid else uuid)
        )
    return in_order(devices)


def view(devices: Sequence[Device], environ: Mapping[str, str], live: bool) -> View:
    entries = [entry.strip() for entry in environ.get(MASK, "").split(",")]
    if entries[0].startswith(("GPU-", "MIG-")):
        return _by_uuid(devices, entries, _ask_nvml if live else lambda uuid: "")
    indexes = _indexes(entries, len(devices)) if MASK in environ else range(len(devices))
    models = sorted({device.model for device in devices} - {"", "Unknown"})
    known = len(models) <= 1 or environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    doubt = (
        f"CUDA orders mixed models ({', '.join(models)}) by its own guess of their speed; "
        "CUDA_DEVICE_ORDER=PCI_BUS_ID settles it"
    )
    seen = [Seen(i, devices[n] if known else None, str(n)) for i, n in enumerate(indexes)]
    return View("nvidia", tuple(seen), "" if known else doubt)


def _indexes(entries: list[str], count: int) -> list[int]:
    """A leading integer is enough, an invalid entry ends the list, and a repeat empties it."""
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


def _by_uuid(devices: Sequence[Device], entries: list[str], nvml: Callable[[str], str]) -> View:
    seen: list[Seen] = []
    doubt = ""
    for entry in entries:
        if not entry.startswith(entries[0][:4]):
            break
        if entry in (earlier.selector for earlier in seen):
            return View("nvidia")
        opaque = entry.startswith("MIG-") and not entry.startswith("MIG-GPU-")
        uuid = entry.removeprefix("MIG-").partition("/")[0]
        matches = [device for device in devices if device.uuid.lower().startswith(uuid.lower())]
        if not matches and (opaque or not all(device.uuid for device in devices)):
            address = nvml(entry)
            matches = [device for device in devices if device.pci == address]
            if not matches:
                doubt = (
                    f"only NVML (nvidia-ml-py, on the node itself) can place {shown(MASK, entry)}"
                )
                seen.append(Seen(len(seen), None, entry))
                continue
        if len(matches) != 1:
            break
        seen.append(Seen(len(seen), matches[0], entry))
    return View("nvidia", tuple(seen), doubt)


def _ask_nvml(uuid: str) -> str:
    """The PCI address of a GPU, or of a MIG instance's parent. This creates no CUDA context."""
    try:
        import pynvml
    except ImportError:
        return ""
    try:
        pynvml.nvmlInit()
        try:
            handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
            if uuid.startswith("MIG-"):
                handle = pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle)
            address = pynvml.nvmlDeviceGetPciInfo(handle).busId
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return ""
    return pci.canonical(address.decode() if isinstance(address, bytes) else address)


def isolate(chosen: Sequence[Seen], environ: Mapping[str, str]) -> dict[str, str]:
    return {MASK: ",".join(seen.selector for seen in chosen)}
