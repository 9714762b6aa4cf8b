"""What the user says about the nodes and the address, combined with the launcher's claim."""

from __future__ import annotations

from ..base import hostlist, values
from ..base.errors import RankbindError
from ..base.options import Options
from .claim import Claim


def replaces_torchrun(options: Options) -> bool:
    """Whether the line was written for torchrun, and may rely on its defaults."""
    return options.source("per_node") == "--nproc-per-node"


def describe_node(options: Options) -> bool:
    """Whether the options alone say how many nodes there are, and which one this is."""
    numbered = options.node_rank is not None or options.rdzv_endpoint is not None
    return options.nnodes is not None and numbered


def choose_role(claim: Claim, options: Options, starts_ranks: bool) -> None:
    """With no launcher around them, variables set by hand must be a whole identity, or none."""
    if claim.outer:
        return
    if options.nnodes is not None and options.node_rank is not None:
        counts_nodes = claim.local_rank is None and claim.world_size in (None, options.nnodes)
        if starts_ranks or counts_nodes:
            claim.forget("rank")
    if (claim.is_agent or replaces_torchrun(options)) and claim.rank is None:
        claim.forget("world_size")  # it is meant for the workers, which get the true one
    if claim.rank is not None:
        claim.need("WORLD_SIZE")
        return
    claim.fill("num_nodes", options.nnodes, options.source("nnodes"))
    claim.fill("node_rank", options.node_rank, options.source("node_rank"))
    numbered = claim.node_rank is not None or options.rdzv_endpoint is not None
    if numbered and claim.num_nodes is not None:
        claim.role = "node"
        claim.forget("world_size", "local_rank", "local_world_size")
    elif (claim.world_size or 1) > 1 or claim.local_rank:
        claim.need("RANK")
    elif claim.node_rank:
        claim.need("NNODES")
    elif (claim.num_nodes or 1) > 1:
        claim.need("NODE_RANK")
    else:
        claim.role = "alone"


def apply_nodes(claim: Claim, options: Options) -> Claim:
    """--nnodes and --node-rank win over any platform. A launcher's ranks need neither."""
    counted = options.nnodes == 1 or (options.nnodes is not None and claim.self_numbered)
    if claim.error and not describe_node(options) and not counted:
        raise claim.error
    if claim.role == "rank" and (
        _is_one_of_several_launches(claim, options) or _meets_at_endpoint(claim, options)
    ):
        task, claim = claim, Claim("manual", "node", claim.environ, claim.hostname)
        claim.outer, claim.intent, claim.task_cpus = task, task.intent, task.task_cpus
    if claim.role != "rank":
        _number_node(claim, options)
    elif options.nnodes and claim.num_nodes not in (None, options.nnodes):
        raise RankbindError(
            f"{options.source('nnodes')}={options.nnodes}, but {claim.cite('num_nodes')}",
            "drop the option, or add --launcher none to describe the job yourself",
        )
    return claim


def _is_one_of_several_launches(claim: Claim, options: Options) -> bool:
    """As with `srun -N1` in each of two jobs, both given --nnodes 2."""
    one_per_node = 1 in (claim.local_world_size, claim.world_size)
    started = not claim.under_agent and not claim.row.by_hand
    fewer = (claim.world_size or 0) < (options.nnodes or 0)
    return describe_node(options) and started and one_per_node and fewer


def _meets_at_endpoint(claim: Claim, options: Options) -> bool:
    """A c10d endpoint may be any node, so an mpirun's rank 0 may be unable to listen there."""
    is_c10d = options.rdzv_endpoint is not None and options.node_rank is None
    is_one_per_node = claim.local_world_size == 1 and claim.world_size == options.nnodes != 1
    is_rank_0_unknown = bool(claim.channel) and not (claim.master_addr or claim.under_agent)
    return is_c10d and options.per_node is not None and is_one_per_node and is_rank_0_unknown


def _number_node(claim: Claim, options: Options) -> None:
    if options.nnodes is not None:
        if claim.num_nodes not in (None, options.nnodes):  # so this is not the platform's own job
            claim.hosts, claim.job_id = (), ""
        if options.nnodes == 1:
            claim.forget("node_rank")
        claim.put("num_nodes", options.nnodes, options.source("nnodes"))
    if options.node_rank is not None:
        claim.put("node_rank", options.node_rank, options.source("node_rank"))
    if claim.role == "alone":
        if (claim.num_nodes or 1) == 1 and not claim.node_rank:
            return
        claim.role, claim.launcher = "node", "manual"
    if claim.num_nodes is None:
        raise RankbindError(
            f"{claim.cite('node_rank')} numbers this node, but nothing says how many there are",
            "pass --nnodes N, or --launcher none if the nodes work independently",
        )
    if claim.node_rank is not None or claim.num_nodes == 1:
        claim.self_numbered = False
    elif options.rdzv_endpoint:
        claim.self_numbered = True
    elif replaces_torchrun(options) and not claim.self_numbered:
        claim.put("node_rank", 0, "torchrun's default")
    elif not claim.self_numbered:
        raise RankbindError(
            f"{claim.cite('num_nodes')} counts the nodes, but nothing says which one this is",
            "pass --node-rank N, from 0",
        )


def apply_address(claim: Claim, options: Options) -> None:
    """A flag wins, then MASTER_ADDR, then loopback on one node, then the launcher's address."""
    launchers_own = claim.master_addr
    # An agent's workers meet where the agent says, whatever the options are.
    if _take_users_address(claim, Options() if claim.under_agent else options):
        claim.meeting_hosts, claim.listens, claim.address_is_users = (), None, True
        _refuse_loopback(claim, launchers_own)
    elif claim.num_nodes == 1:
        claim.put("master_addr", "127.0.0.1", "there being one node")
    elif launchers_own:
        claim.master_addr = hostlist.with_suffix(launchers_own, options.host_suffix)


def _take_users_address(claim: Claim, options: Options) -> bool:
    """Take the port and the host that the user has named, and return whether there is a host."""
    host, port = options.rdzv_endpoint or (None, None)
    if port:
        claim.put("master_port", port, options.source("rdzv_endpoint"))
    elif options.master_port:
        claim.put("master_port", options.master_port, options.source("master_port"))
    elif claim.environ.get("MASTER_PORT"):
        claim.require(master_port="MASTER_PORT")
    if host:
        claim.put("master_addr", host, options.source("rdzv_endpoint"))
    elif options.master_addr:
        claim.put("master_addr", options.master_addr, options.source("master_addr"))
    elif claim.environ.get("MASTER_ADDR"):
        try:
            claim.put("master_addr", values.host(claim.environ["MASTER_ADDR"]), "MASTER_ADDR")
        except RankbindError:
            raise claim.malformed("MASTER_ADDR", "is not a host name or an IP address") from None
    else:
        return False
    return True


def _refuse_loopback(claim: Claim, launchers_own: str | None) -> None:
    partly_local = 0 < (claim.local_world_size or 0) < (claim.world_size or 0)
    spans_nodes = partly_local or (claim.num_nodes or 0) > 1
    if not spans_nodes or not hostlist.is_loopback(claim.master_addr or ""):
        return
    # Agents, pods and hand-set "nodes" may share a machine; a launcher's hosts cannot.
    real_hosts = claim.role == "rank" and not claim.under_agent and not claim.row.by_hand
    first_is_remote = claim.node_rank and launchers_own and not hostlist.is_loopback(launchers_own)
    if real_hosts or first_is_remote:
        raise RankbindError(
            f"{claim.cite('master_addr')} is a loopback address, but this job spans several "
            "nodes, which could never reach each other there",
            "unset MASTER_ADDR, and rankbind will find rank 0's host",
        )
