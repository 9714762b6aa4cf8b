"""Placing a rank for devices that its script has chosen, in place of the planned ones."""

from __future__ import annotations

import os
from collections.abc import Sequence

from ..base.errors import RankbindError
from ..base.options import Options
from ..base.text import say
from ..frameworks import exports
from ..launchers.claim import Claim
from ..machine import sysfs, visible
from ..machine.model import Seen, View
from ..placement import planner
from ..placement.devices import nearest_nics
from ..placement.model import Seat
from ..process.rank import Placed
from . import in_program
from .apply import apply, earlier_exports
from .decide import decide
from .model import Spec


def place(claim: Claim, options: Options, chosen: Sequence[int]) -> Placed:
    """Place a rank that is not placed yet. `chosen` has a device for each of the node's ranks."""
    prepared = in_program.prepare(claim, options)
    seen = prepared.seen
    devices = _named(seen.view, chosen)
    if devices and seen.assumed_seats and list(chosen) != list(range(len(chosen))):
        if len(seen.assumed_seats) != len(chosen):
            devices = [devices[claim.local_rank or 0]]
        pairs = zip(seen.assumed_seats, devices, strict=True)
        seen = seen._replace(assumed_seats=[seat._replace(devices=(own,)) for seat, own in pairs])
        prepared = prepared._replace(seen=seen, decision=decide(seen, prepared.layout, options))
    return in_program.apply_here(prepared, options)


def move(placed: Placed, chosen: Sequence[int]) -> Placed:
    """Move a rank that is placed already. Each rank plans by itself, and all get the same plan."""
    again, me = placed.replanning, placed.me
    machine = sysfs.read()
    devices = _named(visible.view(machine, os.environ, None, live=True), chosen)
    if again is None or not devices:
        listed = ",".join(map(str, dict.fromkeys(chosen)))
        raise RankbindError(
            f"the script puts rank {me.rank} on device {chosen[me.local_rank or 0]}, but it was "
            f"placed for device {me.device_index}, and cannot be placed again",
            f"remove devices from the script, and choose them with CUDA_VISIBLE_DEVICES={listed}",
        )
    own = devices[me.local_rank or 0]
    cpus = None
    if again.policy:
        seat = Seat(placed.node_cpus, placed.node_cpus)
        seat = seat._replace(granted_cpus=again.granted_cpus, task_cpus=again.least_cpus)
        seats = [seat._replace(devices=(device,)) for device in devices]
        row = planner.plan(machine, seats, Options(policy=again.policy)).rows[me.local_rank or 0]
        cpus, me = row.cpus, me._replace(cpus=tuple(sorted(row.cpus)), numa=row.numa)
        placed = placed._replace(threads=row.threads)
    nics = nearest_nics(machine, [own.device] if own.device else [], me.numa)
    me = me._replace(device_indexes=(own.number,), nics=tuple(nic.name for nic in nics))
    placed = placed._replace(
        me=me, pci=own.device.pci if own.device else "", replanning=again._replace(for_script=True)
    )
    variables = {**earlier_exports(), **exports.devices(me)}
    applied = apply(Spec(placed, cpus, None, variables, ()), Options())
    for trouble in applied.troubles:
        say(trouble.text())
    return applied.placed


def _named(view: View, numbers: Sequence[int]) -> list[Seen]:
    """Empty unless all are visible."""
    by_number = {seen.number: seen for seen in view.devices}
    return [by_number[n] for n in numbers] if by_number.keys() >= set(numbers) else []
