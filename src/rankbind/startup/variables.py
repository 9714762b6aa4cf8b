"""The environment variables and arguments that a command gets. Pure."""

from __future__ import annotations

from ..base.hints import TYPE_CHECKING, Record, Sequence
from ..base.options import Options
from ..frameworks import exports, lightning
from ..frameworks.exports import Changes
from ..machine import vendors
from ..machine.model import Seen
from ..placement.model import Plan
from ..process.rank import Placed
from .model import AGENT, ALONE, NODE, RANK, Observation, Spec

if TYPE_CHECKING:
    from ..frameworks.agents.model import Agent, Node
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
    defaults = _network(seen, options, placed)
    if seen.mode == AGENT or seen.per_node is not None or seen.under_agent:
        changes |= exports.without_mpi_identity(environ)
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
        defaults |= exports.on_cpu(placed, options.device == "cpu")
        spec = _for_agent(spec, seen, layout)
        changes |= spec.variables
    else:
        changes |= _rank_changes(seen, options, placed, share)
        defaults |= _rank_defaults(seen, options, placed, share)
        defaults |= _for_hidden_agent(seen, layout)
        spec = _with_local_rank_filled_in(spec, seen)
    changes |= {name: value for name, value in defaults.items() if name not in environ}
    if seen.command.cleans_environment:
        from ..frameworks.containers import PREFIXES

        # The user's own values of these go into the container too, since our other variables depend
        # on them.
        theirs = {name: environ[name] for name in (*vendors.MASKS, *defaults) if name in environ}
        return spec._replace(variables=theirs | changes, forward=PREFIXES)
    return spec._replace(variables=changes)


def _rank_changes(seen: Observation, options: Options, placed: Placed, share: Share) -> Changes:
    me, environ = placed.me, seen.environ
    if seen.may_spawn:
        # Many scripts start a process for each GPU unless they find RANK or one of its companions.
        address = {"MASTER_ADDR": options.master_addr, "MASTER_PORT": options.master_port}
        asked_for: Changes = {name: str(value) for name, value in address.items() if value}
        return asked_for | {"RANKBIND_ATTEMPT": str(share.attempt)}
    changes = exports.identity(me) | exports.devices(me) | lightning.overrides(placed, environ)
    if seen.under_agent:
        changes["RANKBIND_ATTEMPT"] = environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    if not seen.under_agent or share.attempt:
        changes["RANKBIND_ATTEMPT"] = str(share.attempt)
        changes |= exports.as_torchrun(me, share.attempt, options.max_restarts)
    if seen.command.needs_local_rank:
        changes |= {"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}
    if placed.virtual_local_rank:
        is_mpi_rank = seen.mode == RANK and not seen.under_agent
        changes |= exports.virtual_local_rank(environ if is_mpi_rank else ())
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


def _with_local_rank_filled_in(spec: Spec, seen: Observation) -> Spec:
    if seen.command.scripted or not any("${local_rank}" in word for word in spec.argv):
        return spec
    from .command_line import for_local_rank

    return spec._replace(argv=for_local_rank(spec.argv, spec.placed.me.local_rank or 0))


def _network(seen: Observation, options: Options, placed: Placed) -> dict[str, str]:
    """Settings for the collectives' sockets, where the defaults would fail."""
    if (placed.me.num_nodes or 1) == 1 or options.meet == "off":
        return {}
    if interface := options.interface:
        return {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": f"={interface}"}
    return {"GLOO_SOCKET_IFNAME": seen.gloo_interface} if seen.gloo_interface else {}


def _node(seen: Observation, layout: Layout) -> Node:
    from ..frameworks.agents.model import Node

    return Node(
        node_rank=layout.node_rank,
        num_nodes=layout.num_nodes,
        master_addr=layout.master_addr,
        master_port=layout.master_port,
        ranks_here=seen.ranks,
        ranks_in_all=layout.world_size,
        count_is_stated=seen.per_node is not None,
    )


def _for_agent(spec: Spec, seen: Observation, layout: Layout | None) -> Spec:
    from ..frameworks.agents import configure

    agent = seen.command.agent
    shown = agent.all_shown if agent else ()
    variables = {} if seen.per_node is None else configure.count_of_ranks(shown, seen.ranks)
    if agent is None or layout is None:
        return spec._replace(variables=variables)
    node = _node(seen, layout)
    argv, beside_flags, attachment = configure.by_flags(spec.argv, shown, node, seen.environ)
    variables |= _for_wrapper(agent, seen, layout) | beside_flags
    variables |= configure.by_variables(shown, seen.command.scripted, node)
    return spec._replace(variables=variables, argv=argv, attachment=attachment)


def _for_wrapper(agent: Agent, seen: Observation, layout: Layout) -> dict[str, str]:
    """Variables from which a shell fills in the agent's flags. RANK and WORLD_SIZE count nodes."""
    if agent.stated.name and not agent.in_shell:
        return {}
    values = dict.fromkeys(("RANK", "NODE_RANK", "GROUP_RANK"), layout.node_rank)
    values |= dict.fromkeys(("WORLD_SIZE", "NNODES", "GROUP_WORLD_SIZE"), layout.num_nodes)
    texts = {name: str(value) for name, value in values.items()}
    texts |= {"MASTER_ADDR": layout.master_addr, "MASTER_PORT": str(layout.master_port)}
    if seen.may_spawn and not (agent.stated.name or seen.command.scripted):
        # The command may take these to mean that it is a rank.
        del texts["RANK"], texts["WORLD_SIZE"]
    if seen.job.role == "alone":  # the user's own may describe nodes that we know nothing of
        return {name: seen.environ.get(name, text) for name, text in texts.items()}
    return texts | {"WORLD_SIZE": seen.environ.get("WORLD_SIZE", texts["WORLD_SIZE"])}


def _for_hidden_agent(seen: Observation, layout: Layout | None) -> dict[str, str]:
    """A node's only rank may turn out to be a script that starts torchrun."""
    if not layout or layout.num_nodes == 1 or layout.world_size != layout.num_nodes:
        return {}
    from ..frameworks.agents import torchrun

    told = torchrun.defaults(seen.command.scripted, _node(seen, layout))
    return {**told, "NNODES": str(layout.num_nodes)} if told else {}
