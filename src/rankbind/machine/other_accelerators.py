"""Accelerators that we cannot number, and can place only through `--device-numa`.

CPU mode is forced only where there provably is none.
"""

from __future__ import annotations

from ..base import files
from ..base.errors import RankbindError
from ..base.hints import Mapping, Sequence
from ..base.text import whole_number
from . import pci, vendors
from .model import Device, Machine, Seen, View

_ASCEND_MASK = "ASCEND_RT_VISIBLE_DEVICES"
_NEURON_MASK = "NEURON_RT_VISIBLE_CORES"  # its unit is a NeuronCore, and it takes ranges
# WSL's GPU, TPU, Neuron, Ascend, Jetson and others that PCI may not show.
_DEVICE_NODES = (
    "dxg", "accel", "neuron", "davinci", "nvidia", "nvhost", "nvgpu", "nvmap", "kfd", "cambricon",
    "mtgpu", "apex_", "hl0", "tenstorrent", "ipu0",
)  # fmt: skip
# The accelerators that are worth placing, by their name in `describe` or in /dev.
_UNLOCATED = {
    "Ascend NPU": "/dev/davinci",
    "AWS Neuron device": "/dev/neuron",
    "Google TPU": "Google TPU",
    "Cambricon MLU": "/dev/cambricon",
    "Moore Threads GPU": "/dev/mtgpu",
    "Tenstorrent device": "/dev/tenstorrent",
    "Graphcore IPU": "/dev/ipu0",
}
_VARIABLES = ("TPU_NAME", "TPU_WORKER_ID", "TPU_ACCELERATOR_TYPE", "XRT_TPU_CONFIG", "PJRT_DEVICE")
_MANAGEMENT_DISPLAYS = (
    "1a03", "102b", "1d0f", "1234", "1013", "15ad", "1414", "1b36", "1af4", "19e5", "80ee",
)  # fmt: skip


def describe(vendor: str, device: str, pci_class: str) -> str:
    """What a PCI function is, if it may be an accelerator."""
    if vendor == "1ae0" and pci_class[:2] not in ("01", "02"):
        return "Google TPU"
    if vendor == "1d0f" and device[:1] == "7":
        return "AWS Neuron device"
    if vendor == "19e5" and device[:2] == "d8":
        return "Ascend NPU"
    is_display = pci_class == "0300" and vendor in _MANAGEMENT_DISPLAYS
    if is_display or pci_class not in pci.ACCELERATOR_CLASSES:
        return ""
    known = vendors.with_pci_id(vendor)
    return f"{known.name} device without a driver" if known else "accelerator"


def read(bus: pci.Bus) -> list[str]:
    """Descriptions for `Machine.driverless`, since no driver that we know lists these devices."""
    found = []
    for address in files.names(bus.folder):
        pci_class = bus.attribute(address, "class")[:4]
        if pci_class[:2] not in ("01", "02", "06", "0c"):  # disks, NICs, bridges and USB
            vendor = bus.attribute(address, "vendor")
            device = bus.attribute(address, "device") if vendor in ("1d0f", "19e5") else ""
            found.append(describe(vendor, device, pci_class))
    found += [
        f"/dev/{name}" for name in files.names(f"{bus.root}/dev") if name.startswith(_DEVICE_NODES)
    ]
    return list(filter(None, found))


def unlocated(machine: Machine) -> str:
    """Names an accelerator that jobs here probably use, but whose NUMA nodes we cannot find."""
    for name, path in _UNLOCATED.items():
        if any(found.startswith((name, path)) for found in machine.driverless):
            return name
    return ""


def is_remote(environ: Mapping[str, str]) -> bool:
    """A TPU can be attached over the network."""
    return any(environ.get(name, "CPU") != "CPU" for name in _VARIABLES)


def view(devices: Sequence[Device], environ: Mapping[str, str], live: bool) -> View:
    """An invalid or repeated entry ends the list."""
    mask = environ.get(_ASCEND_MASK, environ.get(_NEURON_MASK) or f"0-{len(devices) - 1}")
    indexes: list[int] = []
    for entry in mask.split(","):
        first, _, last = entry.partition("-")
        low, high = whole_number(first), whole_number(last or first)
        if low is None or high is None or high >= len(devices) or low in indexes:
            break
        indexes += range(low, high + 1)
    return View("other", tuple(Seen(i, devices[n], str(n)) for i, n in enumerate(indexes)))


def isolate(chosen: Sequence[Seen], environ: Mapping[str, str]) -> dict[str, str]:
    raise RankbindError(
        "--isolate-device cannot hide devices that are known only through --device-numa",
        "drop the option, or set the vendor's own variable from RANKBIND_DEVICE_INDEX",
    )
