"""`rankbind plan`."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence

from ..base import files
from ..base.cpulist import format_list
from ..base.errors import UsageError
from ..base.options import Options
from ..base.text import count, say
from ..findings.observations import Observed
from ..launch import binding_flags
from ..machine import device_numa, other_accelerators, visible
from ..machine.load import load
from ..machine.model import Machine, Nic, View
from ..placement import preview
from ..placement.devices import Adapters
from ..placement.model import Plan, Row
from . import node_map
from .screen import Screen


def main(options: Options, flags: Mapping[str, str], operands: Sequence[str]) -> int:
    forms = [name for name in ("json", "as", "svg") if name in flags]
    if len(forms) > 1:
        raise UsageError(f"--{forms[0]} and --{forms[1]} exclude each other")
    machine = preview.restrict(load(options.machine), options)
    view = visible.view(machine, os.environ, options.device, live=options.machine is None)
    if homes := options.device_numa:
        machine, view = device_numa.apply(machine, view, homes, os.environ, options.device)
    plan = preview.preview(machine, view, options)
    notes = _notes(machine, view, options)
    if options.json and forms in ([], ["json"]):
        ranks = [_row_json(view, row, nics) for row, nics in _with_nics(machine, plan)]
        print(json.dumps({"ranks": ranks, "notes": notes}))
        return 0
    ranks_drawn = [Observed(row.local_rank, row.cpus, row.known_devices) for row in plan.rows]
    usable = machine._replace(allowed_cpus=machine.allowed_cpus - options.reserve)
    drawn = node_map.domains(usable, ranks_drawn)
    if options.dialect and "svg" not in forms:
        print(binding_flags.render(options.dialect, machine, plan, options.memory))
    elif options.svg:
        files.write_user_text(options.svg, node_map.svg(drawn, _summary(machine, plan)))
    else:
        _show(machine, plan, drawn, notes)
        return 0
    for note in notes:
        say(f"note: {note}")
    return 0


def _notes(machine: Machine, view: View, options: Options) -> list[str]:
    notes = [view.doubt] if view.doubt else []
    if not view.devices and options.device != "cpu":
        if machine.devices and all(device.integrated for device in machine.devices):
            notes.append("built-in graphics is used only with --device gpu")
        elif machine.devices:
            devices = count(len(machine.devices), "device")
            notes.append(f"none of the machine's {devices} is visible or usable")
        for what, number in Counter(machine.driverless).items():
            notes.append(f"not planned for: {number} x {what}")
        if other_accelerators.unlocated(machine):
            notes.append("to place ranks next to them, list their NUMA nodes with --device-numa")
    others = {device.vendor for device in machine.devices if not device.integrated} - {view.vendor}
    if view.devices and others:
        notes.append(f"planned for {view.vendor}; --device chooses {' or '.join(sorted(others))}")
    return notes


def _with_nics(machine: Machine, plan: Plan) -> list[tuple[Row, list[Nic]]]:
    adapters = Adapters(machine)
    return [(row, adapters.nearest(row.known_devices, row.numa)) for row in plan.rows]


def _row_json(view: View, row: Row, nics: list[Nic]) -> dict[str, object]:
    return {
        "local_rank": row.local_rank,
        "cpus": sorted(row.cpus),
        "numa": row.numa,
        "devices": [
            {
                "index": seen.number,
                "vendor": view.vendor,
                "pci": seen.device.pci if seen.device and seen.device.pci else None,
            }
            for seen in row.devices
        ],
        "nics": [{"name": nic.name, "pci": nic.pci} for nic in nics],
        "reason": row.reason,
    }


def _summary(machine: Machine, plan: Plan) -> str:
    numa_nodes = {core.numa for core in machine.cores}
    parts = [count(len(numa_nodes), "NUMA node"), count(len(machine.cores), "core")]
    for vendor, number in Counter(device.vendor for device in machine.devices).items():
        parts.append(count(number, f"{vendor} device"))
    return f"{count(len(plan.rows), 'rank')} on {', '.join(parts)}"


def _show(
    machine: Machine, plan: Plan, drawn: Sequence[node_map.Domain], notes: Sequence[str]
) -> None:
    screen = Screen()
    screen.paragraph(f"{_summary(machine, plan)}: {plan.action}.", "bold")
    screen.line()
    rows = []
    for row, nics in _with_nics(machine, plan):
        nearest = nics[0].name if nics else ""
        if len(nics) > 1:
            nearest += f" +{len(nics) - 1}"
        devices = format_list(seen.number for seen in row.devices)
        reason = row.reason.removeprefix(f"{plan.action}; ")
        cpus, numa = format_list(row.cpus), format_list(row.numa)
        rows.append((row.local_rank, cpus, numa, devices, nearest, reason))
    screen.table(("rank", "CPUs", "NUMA", "device", "NIC", "reason"), rows)
    screen.line()
    for line in node_map.text(drawn, screen.width):
        screen.line(line)
    for note in notes:
        screen.paragraph(f"Note: {note}.", "yellow")
