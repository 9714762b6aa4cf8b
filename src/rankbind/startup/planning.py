"""The planner's input from an observation, and a rank's share from the plan. Pure."""

from __future__ import annotations

from ..base import codec
from ..base.errors import RankbindError
from ..base.hints import TYPE_CHECKING, Sequence
from ..base.options import Options
from ..base.text import count
from ..findings.catalogue import Finding
from ..machine.model import Machine
from ..placement import planner
from ..placement.model import Plan, Row, Seat
from .model import AGENT, ALONE, NODE, Observation

if TYPE_CHECKING:
    from ..meeting.model import Layout

DEVICES_OR_ONE = "devices"  # a platform's "auto": one rank per device, or one without devices


def trouble(evidence: str, fix: str, host: str, options: Options) -> Finding:
    """The warning for a binding that cannot be made as asked. With --strict it is raised."""
    if options.strict:
        raise RankbindError(evidence, f"{fix}; or drop --strict")
    return Finding("bind-failed", evidence, fix, (host,))


def ranks_to_start(seen: Observation, options: Options) -> int:
    per_node = seen.per_node
    sets = len(seen.view.devices) // (options.devices_per_rank or 1)
    if per_node == DEVICES_OR_ONE or (per_node is None and seen.mode == AGENT):
        return max(1, sets)
    if not isinstance(per_node, str):
        return per_node or 1
    if sets and per_node in ("gpu", "auto"):
        return sets
    if per_node == "gpu":
        raise _too_few_devices(seen)
    if not seen.machine or not seen.seat:
        return 1
    whole = options._replace(devices_per_rank=None, strict=False)
    found, _ = plan(seen, seen.machine, [seen.seat], whole)
    if per_node == "numa":
        return len({core.numa for core in seen.machine.cores if found.cpus.intersection(core.cpus)})
    if per_node == "auto" and found.unlocated:
        raise _too_few_devices(seen)
    return min(len(found.cpus), seen.seat.granted_cpus or len(found.cpus))


def _too_few_devices(seen: Observation) -> RankbindError:
    usable = count(len(seen.view.devices), "usable device")
    message = f"--per-node {seen.per_node}, but {seen.host} shows {usable} to this process"
    if seen.machine and seen.machine.driverless:
        message += f" (not usable: {', '.join(sorted(set(seen.machine.driverless))[:3])})"
    return RankbindError(
        message,
        "check the driver, the job's GPUs and the visible-device variables, or give a number",
    )


def node_seats(seen: Observation, own: Seat, layout: Layout | None) -> tuple[Sequence[Seat], int]:
    """The seats of the node's ranks, and the position of this process's first."""
    if seen.mode in (NODE, AGENT):
        if own.task_cpus:  # they share the one task's CPUs
            granted = min(own.task_cpus, own.granted_cpus or own.task_cpus)
            own = own._replace(task_cpus=None, granted_cpus=granted)
        return ([own._replace(devices=())] if seen.mode == AGENT else [own] * seen.ranks), 0
    if layout and all(layout.payloads):
        return seats_in(layout), layout.local_rank
    if len(seen.assumed_seats) > 1:
        return seen.assumed_seats, seen.job.local_rank or 0
    return seen.assumed_seats or [own], 0


def payload_of(seat: Seat | None) -> str:
    """A seat as text, with its devices' NUMA nodes, which a cgroup may hide from other ranks."""
    if seat is None:
        return ""
    brief = []
    for seen in seat.devices:
        device = seen.device._replace(bridges=(), model="", uuid="") if seen.device else None
        brief.append(seen._replace(device=device, selector=""))
    return codec.encode(seat._replace(devices=tuple(brief)))


def seats_in(layout: Layout) -> list[Seat]:
    # Most ranks send the same text, so each is decoded once.
    decoded = {payload: codec.decode(Seat, payload) for payload in set(layout.payloads)}
    return [decoded[payload] for payload in layout.payloads]


def plan(
    seen: Observation, machine: Machine, seats: Sequence[Seat], options: Options
) -> tuple[Plan, list[Finding]]:
    if seen.mode == AGENT:  # the agent gets all of the node's CPUs, for its workers
        options = options._replace(policy="exclusive")
    elif seen.mode == ALONE:
        options = options._replace(bind="off")
    local_ranks = seen.job.local_world_size or 0
    unseen_ranks = max(0, local_ranks - len(seats)) if seen.assumed_seats else 0
    troubles = []
    try:
        found = planner.plan(machine, seats, options, unseen_ranks)
    except RankbindError as error:
        if not options.reserve:
            raise
        # A site's setting must not stop a small job.
        found = planner.plan(machine, seats, options._replace(reserve=frozenset()), unseen_ranks)
        evidence = f"{error.message}, so none is reserved"
        troubles.append(trouble(evidence, error.fix, seen.host, options))
    if seen.mode == AGENT:
        found = found._replace(rows=(found.rows[0]._replace(cpus=found.cpus),))
    return found, troubles


def thread_count(
    seen: Observation, found: Plan | None, row: Row | None, options: Options
) -> int | None:
    """The OMP_NUM_THREADS that we set, if any."""
    if isinstance(options.threads, int):
        return options.threads
    if found is None or row is None:
        return None
    if options.threads:
        return row.threads
    if seen.user_set_threads or seen.mode == AGENT or options.bind == "off":
        return None
    if row.devices or found.unlocated:
        return None
    return row.threads if seen.mode != ALONE or row.threads < row.cores else None
