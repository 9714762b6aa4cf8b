"""Which devices a process with a given environment sees, whoever made them."""

from __future__ import annotations

from ..base.errors import RankbindError
from ..base.hints import Mapping
from . import vendors
from .model import Machine, View
from .vendors import MASKS


def view(
    machine: Machine,
    environ: Mapping[str, str],
    wanted: str | None,
    live: bool,
    isolating: bool = False,
) -> View:
    """`wanted` is --device and `isolating` --isolate-device. `live` allows asking the drivers."""
    if wanted == "cpu":
        return View()
    named = vendors.find(wanted or "")
    candidates = [named] if named else vendors.VENDORS
    # A laptop's built-in graphics does not make its CPU jobs GPU jobs.
    usable = [vendor for vendor in candidates if not _only_integrated(vendor, machine)]
    if wanted:
        usable += [vendor for vendor in candidates if vendor not in usable]
    for vendor in usable:
        found = _view_of(vendor, machine, environ, live)
        if found.one_at_a_time and not isolating:
            found = found._replace(devices=found.devices[:1])
        if found.devices:
            return found
    if wanted == vendors.ANY and machine.driverless:
        from .other_accelerators import unlocated

        if unlocated(machine):
            return View()
    if wanted:
        names = [vendor.name for vendor in candidates]
        present = sum(device.vendor in names for device in machine.devices)
        evidence = f"its driver lists {present}" if named else f"the drivers list {present}"
        if masks := [f"{name}={environ[name]!r}" for name in MASKS if name in environ]:
            evidence += f", and the masks are {' '.join(masks)}"
        raise RankbindError(
            f"--device {wanted}, but no such device is visible: {evidence}",
            "ask the scheduler for devices, correct the masks, or drop the option",
        )
    return View()


def _only_integrated(vendor: vendors.Vendor, machine: Machine) -> bool:
    return all(d.integrated for d in machine.devices if d.vendor == vendor.name and d.reachable)


def _view_of(
    vendor: vendors.Vendor, machine: Machine, environ: Mapping[str, str], live: bool
) -> View:
    devices = [d for d in machine.devices if d.vendor == vendor.name and d.reachable]
    if not devices:
        return View()
    found: View = vendor.module().view(devices, environ, live)
    if vendor.name in machine.unordered_vendors:
        unknown = tuple(seen._replace(device=None) for seen in found.devices)
        doubt = f"nothing here gives the {vendor.name} runtime's order; --device-numa settles it"
        return View(vendor.name, unknown, doubt)
    if vendor.name in machine.assumed_orders:
        doubt = (
            f"this file has the {vendor.name} devices in PCI order, which may not be the "
            "runtime's; `rankbind snapshot` records that"
        )
        return found._replace(doubt=doubt)
    return found
