"""Which devices a process with a given environment sees, whoever made them."""

from __future__ import annotations

from ..base.errors import RankbindError
from ..base.records import TYPE_CHECKING
from .model import VENDORS, Machine, View

if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

MASKS = (
    "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ZE_AFFINITY_MASK",
    "ONEAPI_DEVICE_SELECTOR", "HLS_MODULE_ID", "HABANA_VISIBLE_MODULES",
)  # fmt: skip


def vendor_module(vendor: str) -> Any:
    """Each has `read`, `view` and `isolate`. Only those that a node needs are imported."""
    return __import__(vendor, globals(), level=1)


def view(machine: Machine, environ: Mapping[str, str], wanted: str | None, live: bool) -> View:
    """`wanted` is --device. `live` allows asking this machine's own NVML."""
    if wanted == "cpu":
        return View()
    for vendor in [wanted] if wanted else VENDORS:
        devices = [d for d in machine.devices if d.vendor == vendor and d.reachable]
        # A laptop's built-in graphics does not make its CPU jobs GPU jobs.
        if not devices or (not wanted and all(device.integrated for device in devices)):
            continue
        found: View = vendor_module(vendor).view(devices, environ, live)
        if found.devices and vendor in machine.unordered_vendors:
            unknown = tuple(seen._replace(device=None) for seen in found.devices)
            return View(
                vendor, unknown, f"this description does not give the {vendor} runtime's order"
            )
        if found.devices:
            return found
    if wanted:
        masks = [f"{name}={environ[name]!r}" for name in MASKS if name in environ]
        present = sum(device.vendor == wanted for device in machine.devices)
        raise RankbindError(
            f"--device {wanted}, but no such device is visible: its driver lists {present}"
            + (f", and the masks are {' '.join(masks)}" if masks else ""),
            "ask the scheduler for devices, correct the masks, or drop the option",
        )
    return View()
