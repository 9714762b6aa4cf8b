"""The third step: a spec for each rank, from the observation, the layout and the options. Pure."""

from __future__ import annotations

from ..base.hints import TYPE_CHECKING, Sequence
from ..base.options import Options
from ..machine import vendors
from ..machine.model import Seen
from ..placement.devices import nearest_nics
from ..placement.model import Plan, Row, Seat
from ..placement.planner import memory_numa
from ..process.rank import Placed, Rank, Replanning, unplaced
from . import planning, variables
from .model import AGENT, ALONE, NODE, Decision, MemoryPolicy, Observation, Spec

if TYPE_CHECKING:
    from ..meeting.model import Layout


def decide(
    seen: Observation, layout: Layout | None, options: Options, attempt: int = 0
) -> Decision:
    """`layout` is None where the ranks have not met."""
    plan, troubles = None, list(seen.troubles)
    seats: Sequence[Seat] = ()
    position = 0
    if seen.machine and seen.seat:
        seats, position = planning.node_seats(seen, seen.seat, layout)
        plan, more = planning.plan(seen, seen.machine, seats, options)
        troubles += more
    replanning = _replanning(seen, plan, seats, options) if plan and seen.view.devices else None
    # The plan's devices may have come through the roll call, which drops their selectors. Use our
    # own records of them.
    by_number = {entry.number: entry for entry in seen.view.devices}
    is_bound = options.bind != "off" and seen.mode != ALONE
    specs = []
    for child in range(seen.ranks if seen.mode == NODE else 1):
        row = plan.rows[position + child] if plan else None
        own = [by_number[entry.number] for entry in row.devices] if row else []
        placed = _placed(seen, layout, options, child)._replace(replanning=replanning)
        if plan and row and seen.mode != ALONE:
            placed = _seated(placed, seen, options, plan, row, own)
        cpus = row.cpus if row and is_bound else None
        spec = Spec(placed, cpus, _memory_policy(seen, options, row), {}, seen.command.words)
        share = variables.Share(plan, own, planning.thread_count(seen, plan, row, options), attempt)
        specs.append(variables.add(spec, seen, layout, options, share))
    return Decision(specs, plan, seats, troubles)


def _replanning(
    seen: Observation, plan: Plan, seats: Sequence[Seat], options: Options
) -> Replanning | None:
    """What a rank needs to move to another device later. None if it cannot plan that by itself."""
    if plan.deliberate:
        return Replanning("", 0, None)
    has_all_seats = seen.mode == NODE or len(seats) >= (seen.job.local_world_size or 0)
    one_cpuset = len({seat.cpuset for seat in seats}) == 1
    if not (has_all_seats and one_cpuset) or options.device_numa or options.memory:
        return None
    return Replanning(
        options.policy, min(len(row.cpus) for row in plan.rows), seats[0].granted_cpus
    )


def _identity(seen: Observation, layout: Layout | None, child: int) -> Rank:
    me = unplaced(seen.job)
    stands_for_node = seen.mode in (NODE, AGENT)
    if layout:
        me = me._replace(
            rank=layout.first_rank + child,
            world_size=layout.world_size,
            local_rank=layout.local_rank + child,
            local_world_size=len(layout.payloads) * seen.ranks,
            node_rank=layout.node_rank,
            num_nodes=layout.num_nodes,
            master_addr=layout.master_addr,
            master_port=layout.master_port,
        )
    elif stands_for_node:  # without a roll call, the other nodes' rank counts are unknown
        me = me._replace(rank=None, world_size=None, local_rank=child, local_world_size=seen.ranks)
    if stands_for_node:
        launcher = "rankbind" if me.role == "alone" else me.launcher
        me = me._replace(role="node" if seen.mode == AGENT else "rank", launcher=launcher)
    return me


def _placed(seen: Observation, layout: Layout | None, options: Options, child: int) -> Placed:
    me = _identity(seen, layout, child)
    even = not me.num_nodes or (me.world_size or 0) == (me.local_world_size or 0) * me.num_nodes
    # If the agent uses a virtual local rank, LOCAL_RANK stays 0.
    is_virtual = seen.under_agent and bool(me.local_rank) and seen.environ.get("LOCAL_RANK") == "0"
    return Placed(
        me._replace(cpus=tuple(sorted(seen.mask))),
        vendor="cpu" if options.device == "cpu" else "",
        even=layout.even if layout else even,
        consecutive=layout.consecutive if layout else True,
        joined=layout is not None or seen.under_agent,
        mask_launcher=seen.mask_launcher,
        virtual_local_rank=me.role == "rank" and (options.virtual_local_rank or is_virtual),
        run_id=layout.run_id if layout else seen.run_id,
    )


def _seated(
    placed: Placed, seen: Observation, options: Options, plan: Plan, row: Row, own: Sequence[Seen]
) -> Placed:
    assert seen.machine
    known = [entry.device for entry in own if entry.device]
    vendor = vendors.find(seen.view.vendor)
    renumbered = variables.isolates(options) and vendor and vendor.isolating_renumbers
    vendor_name = seen.view.vendor if own else placed.vendor
    if seen.machine.cpu_only and not own:
        from ..machine.other_accelerators import is_remote

        vendor_name = vendor_name if is_remote(seen.environ) else "cpu"
    me = placed.me._replace(
        cpus=tuple(sorted(row.cpus)),
        numa=row.numa,
        device_indexes=tuple(range(len(own)) if renumbered else (entry.number for entry in own)),
        nics=tuple(nic.name for nic in nearest_nics(seen.machine, known, row.numa)),
    )
    return placed._replace(
        me=me,
        vendor=vendor_name,
        pci=known[0].pci if known else "",
        visible_devices=len(own) if renumbered else len(seen.view.devices),
        threads=row.threads,
        node_cpus=plan.cpus,
    )


def _memory_policy(seen: Observation, options: Options, row: Row | None) -> MemoryPolicy | None:
    keeps_inherited = seen.memory_policy and options.bind == "auto"
    if not (options.memory and seen.machine and row) or seen.mode == AGENT or keeps_inherited:
        return None
    numa = memory_numa(seen.machine, row)
    elsewhere = [other.id for other in seen.machine.numa if other.id not in numa]
    # A memory policy turns off the kernel's NUMA balancing, so a running program's pages must be
    # moved now.
    return MemoryPolicy(options.memory, numa, () if seen.command.words else elsewhere)
