"""Making this process one rank of the plan: its variables, its CPUs and its memory."""

from __future__ import annotations

import os
import sys

from ..base import fields, procfs
from ..base.errors import RankbindError
from ..base.records import TYPE_CHECKING
from ..launchers import inherited
from ..launchers.ancestry import agent_of
from ..machine import visible
from ..placement.devices import nearest_nics
from ..placement.planner import memory_nodes
from ..process import affinity, exports, memory
from ..process.rank import Placed, Rank, unplaced

if TYPE_CHECKING:
    from collections.abc import Mapping, MutableMapping

    from ..machine.model import Seen
    from ..placement.model import Row
    from .start import Start


def row_of(start: Start, child: int) -> Row | None:
    """`child` numbers the ranks that a node starts; for a rank it is 0."""
    return start.plan.rows[start.position + child] if start.plan else None


def _own_devices(start: Start, row: Row | None) -> list[Seen]:
    return [start.view.devices[seen.number] for seen in row.devices] if row else []


def _identity(start: Start, child: int) -> Rank:
    claim, layout = start.claim, start.layout
    me = unplaced(claim.job())
    if layout:
        me = me._replace(
            rank=layout.first_rank + child,
            world_size=layout.world_size,
            local_rank=layout.local_rank + child,
            local_world_size=len(layout.seats) * start.count,
            node_rank=layout.node_rank,
            num_nodes=layout.num_nodes,
            master_addr=layout.master_addr,
            master_port=layout.master_port,
        )
    elif start.is_node:  # without a meeting, nobody knows how many the other nodes start
        me = me._replace(rank=None, world_size=None, local_rank=child, local_world_size=start.count)
    if start.is_node:
        launcher = "rankbind" if claim.role == "alone" else claim.launcher
        me = me._replace(role="node" if start.agent else "rank", launcher=launcher)
    return me


def describe(start: Start, child: int = 0) -> Placed:
    """What the rank will be, before anything is changed."""
    me, row, layout = _identity(start, child), row_of(start, child), start.layout
    options, machine = start.options, start.machine
    even = not me.num_nodes or (me.world_size or 0) == (me.local_world_size or 0) * me.num_nodes
    placed = Placed(
        me._replace(cpus=tuple(sorted(procfs.affinity(0)))),
        vendor="cpu" if options.device == "cpu" else "",
        even=layout.even if layout else even,
        consecutive=layout.consecutive if layout else True,
        joined=bool(layout) or start.claim.settled,
        mask_launcher=start.mask_launcher,
    )
    if not (machine and row and start.plan):
        return placed
    own = _own_devices(start, row)
    known = [seen.device for seen in own if seen.device]
    isolated = options.isolate_device and start.view.vendor != "gaudi"
    vendor = start.view.vendor if own else placed.vendor
    if machine.cpu_only:
        from ..machine.other_accelerators import is_remote

        vendor = vendor if is_remote(start.claim.environ) else "cpu"
    me = me._replace(
        cpus=tuple(sorted(row.cpus)),
        numa=row.numa,
        device_indexes=tuple(range(len(own)) if isolated else (seen.number for seen in own)),
        nics=tuple(nic.name for nic in nearest_nics(machine, known, row.numa)),
    )
    return placed._replace(
        me=me,
        vendor=vendor,
        pci=known[0].pci if known else "",
        visible_devices=len(own) if isolated else len(start.view.devices),
        threads=row.threads,
        node_cpus=start.plan.cpus,
    )


def thread_count(start: Start, row: Row | None) -> int | None:
    """The OMP_NUM_THREADS that we set, if any."""
    wanted = start.options.threads
    if isinstance(wanted, int):
        return wanted
    if row is None or (
        wanted is None and (row.devices or start.agent or start.options.bind == "off")
    ):
        return None
    return row.threads if wanted or not _user_set_threads(start) else None


def _user_set_threads(start: Start) -> bool:
    environ = start.claim.environ
    if environ.get("OMP_NUM_THREADS") == "1" and "TORCHELASTIC_RUN_ID" in environ:
        # torchrun writes 1 where the user wrote nothing; its own start-up variables tell which.
        agent = agent_of(os.getpid(), environ.get("LOCAL_RANK", ""))
        is_torchrun = any(
            "torchrun" in w or "torch.distributed" in w for w in procfs.command(agent)[:4]
        )
        return not is_torchrun or "OMP_NUM_THREADS" in (procfs.environ(agent) or environ)
    return bool(environ.get("OMP_NUM_THREADS"))


def variables(start: Start, placed: Placed, child: int = 0) -> dict[str, str | None]:
    """Every change to the environment; None removes a variable."""
    environ, options, me, row = start.claim.environ, start.options, placed.me, row_of(start, child)
    changes: dict[str, str | None] = dict.fromkeys(inherited.stale(os.environ))
    starts_children = start.agent or start.per_node is not None
    if starts_children or start.claim.settled:
        changes |= exports.without_mpi_identity(environ)
    defaults = exports.frameworks(placed, environ, options.device == "cpu") | network(start, me)
    if start.agent:
        defaults.pop("ACCELERATE_USE_CPU", None)  # `accelerate launch` has its own flag
    else:
        changes |= exports.identity(me) | exports.devices(me)
    if exports.slurm_tells_lightning(placed, environ) and me.role == "rank":
        # Lightning refuses `srun -n` without it, and a batch script's value may not be this step's.
        changes["SLURM_NTASKS_PER_NODE"] = str(me.local_world_size)
    if (threads := thread_count(start, row)) is not None:
        changes["OMP_NUM_THREADS"] = str(threads)
    if options.isolate_device and (own := _own_devices(start, row)):
        changes |= visible.vendor_module(start.view.vendor).isolate(own, environ)
    if me.role == "rank" and me.local_world_size and _uses_one_ccl(placed, environ):
        masks = [row.cpus for row in start.plan.rows] if start.plan else []
        defaults |= exports.one_ccl(me, masks * (me.local_world_size // (len(masks) or 1)), environ)
    return changes | {name: value for name, value in defaults.items() if name not in environ}


def _uses_one_ccl(placed: Placed, environ: Mapping[str, str]) -> bool:
    imported = "oneccl_bindings_for_pytorch" in sys.modules
    return placed.vendor == "intel" or imported or any(name.startswith("CCL_") for name in environ)


def network(start: Start, me: Rank) -> dict[str, str]:
    """Settings for the collectives' sockets, where the defaults would fail."""
    if (me.num_nodes or 1) == 1 or start.options.meet == "off":
        return {}
    if interface := start.options.interface:
        values = {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": f"={interface}"}
        return {name: value for name, value in values.items() if name not in start.claim.environ}
    if "GLOO_SOCKET_IFNAME" in start.claim.environ:
        return {}
    from ..meeting.addresses import gloo_interface

    interface = gloo_interface(
        start.layout.own_address if start.layout else "", me.master_addr or ""
    )
    return {"GLOO_SOCKET_IFNAME": interface} if interface else {}


def export(
    placed: Placed, changes: Mapping[str, str | None], environ: MutableMapping[str, str]
) -> None:
    stale = inherited.stale(environ)
    ours = {
        name: value
        for name, value in changes.items()
        if value is not None and (name in stale or environ.get(name) != value)
    }
    for name, value in changes.items():
        if value is None:
            environ.pop(name, None)
        else:
            environ[name] = value
    environ[inherited.VARIABLE] = fields.encode(placed.fields() | inherited.stamp(environ, ours))


def bind(start: Start, child: int = 0) -> None:
    """A failure is noted in `start.troubles`, or raised with --strict."""
    row, options, machine = row_of(start, child), start.options, start.machine
    if row is None or machine is None or options.bind == "off":
        return
    if start.in_program or row.cpus != procfs.affinity(0):
        try:
            affinity.bind(row.cpus)
        except RankbindError as error:
            start.fail_or_note(error.message)
    inherited_policy = options.bind == "auto" and memory.current()
    if options.memory and not start.agent and not inherited_policy:
        nodes = memory_nodes(machine, row)
        # A policy stops the kernel's own balancing, so what a program already holds moves now.
        elsewhere = [node.id for node in machine.numa if node.id not in nodes and start.in_program]
        try:
            memory.set_policy(options.memory, nodes, elsewhere)
        except RankbindError as error:
            if options.strict or start.position + child == 0:  # it is denied to all alike
                start.fail_or_note(error.message)
