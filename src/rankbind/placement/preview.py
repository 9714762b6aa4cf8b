"""The plan for ranks that do not exist yet, as `rankbind plan` describes them."""

from __future__ import annotations

from ..base.cpulist import format_list
from ..base.errors import UsageError
from ..base.options import Options
from ..machine.model import Machine, View
from . import planner
from .model import Plan, Seat


def restrict(machine: Machine, options: Options) -> Machine:
    """Apply --allowed, which replaces the machine's own limit."""
    if options.allowed is None:
        return machine
    allowed = _within(options.allowed, machine.cpus, options.source("allowed"), "the machine's")
    return machine._replace(allowed_cpus=allowed)


def _within(cpus: frozenset[int], limit: frozenset[int], source: str, whose: str) -> frozenset[int]:
    if not cpus & limit:
        raise UsageError(
            f"{source} gives {format_list(cpus)}, but {whose} CPUs are {format_list(limit)}"
        )
    return cpus & limit


def preview(machine: Machine, view: View, options: Options) -> Plan:
    """Without --ranks or --inherited: one rank per device, or per NUMA node where there is none."""
    allowed = machine.allowed_cpus
    masks = [
        _within(mask, allowed, options.source("inherited"), "the allowed")
        for mask in options.inherited or ()
    ]
    if len(masks) > 1 and options.ranks not in (None, len(masks)):
        raise UsageError(
            f"--ranks is {options.ranks}, but --inherited gives {len(masks)} masks",
            "give one mask for each rank",
        )
    if len(masks) == 1 and options.ranks:
        masks *= options.ranks
    numa_count = len({core.numa for core in machine.cores if allowed.intersection(core.cpus)})
    devices = max(1, len(view.devices) // (options.devices_per_rank or 1)) if view.devices else 0
    masks = masks or [allowed] * (options.ranks or devices or numa_count)
    return planner.plan(machine, [Seat(mask, allowed, view.devices) for mask in masks], options)
