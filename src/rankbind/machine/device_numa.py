"""`--device-numa`: the user's list of the devices' NUMA nodes replaces the firmware's."""

from __future__ import annotations

from ..base.cpulist import format_list
from ..base.errors import RankbindError
from ..base.hints import Mapping, Sequence
from ..base.text import count
from . import other_accelerators, vendors
from .model import Device, Machine, View


def apply(
    machine: Machine,
    view: View,
    numa: Sequence[int],
    environ: Mapping[str, str],
    wanted: str | None = None,
) -> tuple[Machine, View]:
    """`numa` lists all of the node's devices in the runtime's order, or else the visible ones."""
    if wanted == "cpu":
        return machine, view
    known = {entry.id for entry in machine.numa}
    if unknown := set(numa) - known:
        raise RankbindError(
            f"--device-numa names NUMA node {min(unknown)}, but this machine has "
            f"{format_list(known)}",
            "take the numbers from `rankbind plan`",
        )
    if not view.devices:
        if any(not device.integrated for device in machine.devices):
            return machine, view  # the devices are hidden from this process
        # No driver lists the devices, so the list also says how many there are.
        listed = _stand_ins(vendors.OTHER.name, numa)
        view = other_accelerators.view(listed, environ, live=False)
        return machine._replace(devices=machine.devices + listed, cpu_only=False), view
    own = [d for d in machine.devices if d.vendor == view.vendor]
    discrete = [device for device in own if not device.integrated]
    reachable = [device for device in discrete if device.reachable]
    if not all(seen.device for seen in view.devices):
        return _of_unknown_order(machine, view, numa, len(reachable))
    visible = [seen.device for seen in view.devices if seen.device]
    for devices in (own, discrete, reachable, visible):
        if len(devices) == len(numa):
            break
    else:
        raise _wrong_length(numa, view, len(own))
    homes = {(d.vendor, d.order): (home,) for d, home in zip(devices, numa, strict=True)}

    def corrected(device: Device) -> Device:
        return device._replace(numa=homes.get((device.vendor, device.order), device.numa))

    seen = (s._replace(device=corrected(d)) for s, d in zip(view.devices, visible, strict=True))
    return (
        machine._replace(devices=tuple(map(corrected, machine.devices))),
        view._replace(devices=tuple(seen)),
    )


def _stand_ins(vendor: str, numa: Sequence[int]) -> tuple[Device, ...]:
    return tuple(Device(vendor, "", (home,), order) for order, home in enumerate(numa))


def _of_unknown_order(
    machine: Machine, view: View, numa: Sequence[int], total: int
) -> tuple[Machine, View]:
    """The list settles each index's NUMA node, though not its PCI address."""
    selectors = [seen.selector for seen in view.devices]
    if len(numa) == total and all(s.isdigit() and int(s) < total for s in selectors):
        positions = list(map(int, selectors))
    elif len(numa) == len(view.devices):
        positions = list(range(len(numa)))
    else:
        raise _wrong_length(numa, view, total)
    devices = _stand_ins(view.vendor, numa)
    others = tuple(device for device in machine.devices if device.vendor != view.vendor)
    seen = (s._replace(device=devices[n]) for s, n in zip(view.devices, positions, strict=True))
    return machine._replace(devices=others + devices), View(view.vendor, tuple(seen))


def _wrong_length(numa: Sequence[int], view: View, total: int) -> RankbindError:
    return RankbindError(
        f"--device-numa lists {count(len(numa), 'device')}, but this node has "
        f"{count(total, f'{view.vendor} device')}, {len(view.devices)} of them visible",
        "give one NUMA node for each device, in the runtime's order",
    )
