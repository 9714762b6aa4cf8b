"""What `check` finds out on one node: how its ranks sit, and whether their devices are right."""

from __future__ import annotations

import os
from collections.abc import Sequence

from ...base.cpulist import format_list
from ...base.errors import RankbindError
from ...base.text import count
from ...findings import rules
from ...findings.catalogue import Finding
from ...findings.observations import Node
from ...machine import sysfs, vendors, visible
from ...machine.model import Machine, Seen, View
from ...placement.model import Seat
from ...startup import planning, variables, warnings
from ...startup.apply import export
from ...startup.model import AGENT, ALONE, NODE, Spec
from ...startup.steps import Prepared
from . import runtime
from .notes import NodeNote, Outcome, RankRow

# These keep a node's message within the roll call's limit.
_MAX_ROWS = 64
_MAX_DEVICES = 8


def describe(prepared: Prepared) -> NodeNote:
    seen, decision, plan = prepared.seen, prepared.decision, prepared.decision.plan
    planned = warnings.as_planned(seen, decision, prepared.options)
    if planned is None or plan is None:
        return NodeNote([], list(decision.troubles))
    seats, meeting = decision.seats, prepared.meeting
    if seen.under_agent and meeting and len(meeting.layout.payloads) == len(seats):
        seats = planning.seats_in(meeting.layout)
    as_placed = [*decision.troubles, *warnings.about_node(seen, decision, prepared.options)]
    as_launched = []
    if seen.mode not in (NODE, AGENT):  # with --per-node the ranks exist only under `run`
        as_launched = _without_prefix(planned._replace(variables=seen.environ), seats, as_placed)
    rows = tuple(
        RankRow(
            local_rank=row.local_rank,
            launched_cpus=format_list(seat.mask),
            cpus=format_list(row.cpus),
            numa=format_list(row.numa),
            devices=tuple(_address(entry) or None for entry in row.devices[:_MAX_DEVICES]),
        )
        for row, seat in zip(plan.rows[:_MAX_ROWS], seats, strict=False)
    )
    return NodeNote(as_launched, as_placed, plan.action, rows, _shape(planned.machine))


def _without_prefix(
    planned: Node, seats: Sequence[Seat], as_placed: list[Finding]
) -> list[Finding]:
    ranks = zip(planned.ranks, seats, strict=True)
    launched = planned._replace(
        ranks=tuple(rank._replace(cpus=seat.mask) for rank, seat in ranks),
        has_prefix=False,
        deliberate=False,
        unused_cpus=frozenset(),
    )
    # A finding that remains under `run` keeps the fix that it has there.
    remaining = {(finding.code, finding.evidence): finding for finding in as_placed}
    return [remaining.get((found.code, found.evidence), found) for found in rules.examine(launched)]


def _shape(machine: Machine) -> tuple[str, ...]:
    try:  # `run` leaves out the models where it can plan without them
        devices = sysfs.read(details=True).devices if machine.devices else ()
    except RankbindError:
        devices = machine.devices
    models = sorted({device.model for device in devices} - {""})
    return (
        count(len(machine.cores), "core"),
        count(len(machine.cpus), "CPU"),
        count(len(machine.numa), "NUMA node"),
        count(len(machine.devices), "device"),
        count(sum(nic.kind != "ethernet" for nic in machine.nics), "fabric adapter"),
        f"models: {', '.join(models) or 'none'}",
    )


def _address(entry: Seen) -> str:
    return entry.device.pci if entry.device else ""


def confirm_devices(prepared: Prepared, timeout: float) -> list[Outcome]:
    """Ask the runtime once for each different set of devices that this process's ranks see."""
    view = _view(prepared)
    vendor = vendors.find(view.vendor)
    if vendor is None or not view.devices:
        return []
    claims = {}
    for spec in prepared.decision.specs:
        environ = dict(os.environ)
        export(spec.placed, spec.variables, environ)
        is_isolated = variables.isolates(prepared.options) and vendor.isolating_renumbers
        if is_isolated and spec.placed.me.device_indexes:
            addresses = _own_addresses(prepared, spec)
        else:
            addresses = {entry.number: _address(entry) for entry in view.devices}
        claims[tuple(map(environ.get, vendor.masks))] = runtime.Expected(addresses, environ)
    return runtime.confirm(vendor, list(claims.values()), timeout)


def _view(prepared: Prepared) -> View:
    """`run` does not look at the devices of a process that is alone."""
    seen = prepared.seen
    if seen.mode != ALONE or seen.view.devices:
        return seen.view
    try:
        machine = sysfs.read()
    except RankbindError:
        return View()
    return visible.view(machine, seen.environ, prepared.options.device, live=True)


def _own_addresses(prepared: Prepared, spec: Spec) -> dict[int, str]:
    plan = prepared.decision.plan
    for row in plan.rows if plan else ():
        if row.local_rank == spec.placed.me.local_rank and len(row.devices) > 1:
            return dict(enumerate(map(_address, row.devices)))
    return {0: spec.placed.pci}
