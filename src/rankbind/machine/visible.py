"""Which devices a process with a given environment sees, whoever made them."""

from __future__ import annotations

from ..base.errors import RankbindError
from ..base.hints import Mapping
from . import vendors
from .model import Machine, View, grouped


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
    reachable = grouped((d for d in machine.devices if d.reachable), lambda device: device.vendor)
    driven = [vendor for vendor in candidates if vendor.name in reachable]
    # A laptop's built-in graphics does not make its CPU jobs GPU jobs.
    usable = [v for v in driven if not all(device.integrated for device in reachable[v.name])]
    if wanted:
        usable += [vendor for vendor in driven if vendor not in usable]
    for vendor in usable:
        found = _with_doubts(machine, vendor.module().view(reachable[vendor.name], environ, live))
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
        if masks := [f"{name}={environ[name]!r}" for name in vendors.MASKS if name in environ]:
            evidence += f", and the masks are {' '.join(masks)}"
        raise RankbindError(
            f"--device {wanted}, but no such device is visible: {evidence}",
            "ask the scheduler for devices, correct the masks, or drop the option",
        )
    return View()


def _with_doubts(machine: Machine, found: View) -> View:
    if found.vendor in machine.unordered_vendors:
        unknown = tuple(seen._replace(device=None) for seen in found.devices)
        doubt = f"nothing here gives the {found.vendor} runtime's order; --device-numa settles it"
        return View(found.vendor, unknown, doubt)
    if found.vendor in machine.assumed_orders:
        doubt = (
            f"this file has the {found.vendor} devices in PCI order, which may not be the "
            "runtime's; `rankbind snapshot` records that"
        )
        return found._replace(doubt=doubt)
    return found
