"""Accelerators that we cannot number. CPU mode is forced only where there provably is none."""

from __future__ import annotations

from ..base import files
from ..base.records import TYPE_CHECKING
from . import pci, vendors

if TYPE_CHECKING:
    from collections.abc import Mapping

    from .model import Machine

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
    if not pci.is_accelerator_class(pci_class) or (
        pci_class == "0300" and vendor in _MANAGEMENT_DISPLAYS
    ):
        return ""
    known = vendors.with_pci_id(vendor)
    return f"{known.name} device without a driver" if known else "accelerator"


def read(bus: pci.Bus) -> list[str]:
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
