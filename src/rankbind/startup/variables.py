"""The environment variables and arguments that a command gets. Pure."""

from __future__ import annotations

import os

from ..base import procfs
from ..base.hints import TYPE_CHECKING, Record, Sequence
from ..base.options import Options
from ..frameworks import exports, programs
from ..frameworks.exports import Changes
from ..launchers import rows
from ..machine import vendors
from ..machine.model import Seen
from ..placement.model import Plan
from ..process.rank import Placed
from .model import AGENT, ALONE, NODE, RANK, Observation, Spec

if TYPE_CHECKING:
    from ..meeting.model import Layout

_FALLBACK_MASK = "CUDA_VISIBLE_DEVICES"  # what torchrun narrows, whatever the hardware


class Share(Record):
    """One rank's part of the plan, in one attempt."""

    plan: Plan | None
    devices: Sequence[Seen]
    threads: int | None
    attempt: int


def isolates(options: Options) -> bool:
    return options.isolate_device or options.virtual_local_rank


def add(
    spec: Spec, seen: Observation, layout: Layout | None, options: Options, share: Share
) -> Spec:
    """Add the variables to a spec. `changes` always apply; `defaults` yield to the user's."""
    placed, environ = spec.placed, seen.environ
    changes: Changes = dict.fromkeys(seen.stale)
    defaults = dict(seen.network)
    if seen.mode == AGENT or seen.per_node is not None or seen.under_agent:
        mpi_prefixes = rows.of_all("identity")  # an MPI rank's children must not pose as that rank
        changes |= {name: None for name in environ if name.startswith(mpi_prefixes)}
    if seen.command.words:
        defaults["PYTHONUNBUFFERED"] = "1"  # or a rank that is killed loses its last lines
    if "SLURM_CPU_BIND_LIST" in environ:
        # srun reads this as a flag, so a job that a rank submits would ask for this step's CPUs.
        changes["SLURM_CPU_BIND"] = None
    if placed.run_id:
        changes["RANKBIND_RUN_ID"] = placed.run_id
    if share.threads is not None:
        changes["OMP_NUM_THREADS"] = str(share.threads)
    if seen.mode == AGENT:
        from . import for_agent

        defaults |= exports.on_cpu(placed, options.device == "cpu")
        spec = for_agent.add(spec, seen, layout)
        changes |= spec.variables
    else:
        changes |= _rank_changes(seen, options, placed, share)
        defaults |= _rank_defaults(seen, options, placed, share)
        defaults |= _for_hidden_agent(seen, layout)
        if not seen.command.scripted and any("${local_rank}" in word for word in spec.argv):
            spec = spec._replace(argv=_with_local_rank(spec.argv, placed.me.local_rank or 0))
    changes |= {name: value for name, value in defaults.items() if name not in environ}
    if seen.command.forward:
        # The container gets the user's values of these too, as our other variables depend on them.
        theirs = {name: environ[name] for name in (*vendors.MASKS, *defaults) if name in environ}
        changes = theirs | changes
    return spec._replace(variables=changes, forward=seen.command.forward)


def _rank_changes(seen: Observation, options: Options, placed: Placed, share: Share) -> Changes:
    me, environ = placed.me, seen.environ
    if seen.may_spawn:
        # Many scripts start a process for each GPU unless they find RANK or one of its companions.
        address = {"MASTER_ADDR": options.master_addr, "MASTER_PORT": options.master_port}
        asked_for: Changes = {name: str(value) for name, value in address.items() if value}
        return asked_for | {"RANKBIND_ATTEMPT": str(share.attempt)}
    changes = exports.identity(me) | exports.devices(me)
    changes |= exports.lightning_overrides(placed, environ)
    if seen.under_agent and not share.attempt:
        changes["RANKBIND_ATTEMPT"] = environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    else:
        changes["RANKBIND_ATTEMPT"] = str(share.attempt)
        changes |= exports.as_torchrun(me, share.attempt, options.max_restarts)
    if seen.command.needs_local_rank:
        changes |= {"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}
    if placed.virtual_local_rank:
        changes["LOCAL_RANK"] = "0"
        if seen.mode == RANK and not seen.under_agent and "OMPI_COMM_WORLD_LOCAL_RANK" in environ:
            changes["OMPI_COMM_WORLD_LOCAL_RANK"] = "0"  # DeepSpeed requires the two to be equal
    vendor = vendors.find(seen.view.vendor)
    if vendor and share.devices and seen.mode != ALONE:
        changes |= vendor.exports(share.devices)
        if isolates(options):
            changes |= vendor.isolate(share.devices, environ)
    elif options.virtual_local_rank and options.device != "cpu" and me.role == "rank":
        changes |= _isolate_unknown_device(seen, me.local_rank or 0)
    return changes


def _isolate_unknown_device(seen: Observation, local_rank: int) -> Changes:
    if _FALLBACK_MASK not in seen.environ:
        return {_FALLBACK_MASK: str(local_rank)}
    entries = seen.environ[_FALLBACK_MASK].split(",")
    return {_FALLBACK_MASK: entries[local_rank % len(entries)].strip()}


def _rank_defaults(
    seen: Observation, options: Options, placed: Placed, share: Share
) -> dict[str, str]:
    me, environ = placed.me, seen.environ
    defaults = exports.frameworks(placed, environ, options.device == "cpu")
    if options.rdzv_id and "TORCHELASTIC_RUN_ID" in defaults:
        defaults["TORCHELASTIC_RUN_ID"] = options.rdzv_id
    if not (seen.under_agent or seen.may_spawn):
        defaults["ROLE_NAME"] = options.role or "default"
    if options.has_rendezvous or (seen.mode == NODE and seen.per_node is not None):
        defaults["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "1"  # as under torchrun
    vendor = vendors.find(placed.vendor)
    named = "oneccl_bindings_for_pytorch" in seen.modules
    named |= any(name.startswith("CCL_") for name in environ)
    if me.role == "rank" and me.local_world_size and (named or (vendor and vendor.uses_one_ccl)):
        masks = [row.cpus for row in share.plan.rows] if share.plan else []
        defaults |= exports.one_ccl(me, masks * (me.local_world_size // (len(masks) or 1)), environ)
    return defaults


def _with_local_rank(words: Sequence[str], local_rank: int) -> tuple[str, ...]:
    """Fill in `${local_rank}` as torchrun does, except in shell text, which may define it."""
    shells = [n for n, word in enumerate(words) if os.path.basename(word) in procfs.SHELLS]
    operands = [(start, *programs.shell_operand(words[start:])) for start in shells]
    kept = [0, *(start + position for start, position, is_text in operands if is_text)]
    return tuple(
        word if position in kept else word.replace("${local_rank}", str(local_rank))
        for position, word in enumerate(words)
    )


def _for_hidden_agent(seen: Observation, layout: Layout | None) -> dict[str, str]:
    """A node's only rank may turn out to be a script that starts torchrun."""
    if not layout or layout.num_nodes == 1 or layout.world_size != layout.num_nodes:
        return {}
    from ..frameworks.agents import torchrun

    told = torchrun.defaults(seen.command.scripted, layout)
    return {**told, "NNODES": str(layout.num_nodes)} if told else {}
