"""Tasks of an srun step. A batch script or an salloc shell is not a launch."""

from __future__ import annotations

from ..base import files, hostlist, procfs
from ..base.errors import RankbindError
from ..base.text import shown, whole_number
from . import allocations
from .claim import Claim, NotThisLauncher

_LAST_NORMAL_STEP = 0xFFFFFFF0  # the batch, extern and interactive steps lie above
# `mask_cpu` is missing because Slurm reports its own default that way too.
_REQUESTS = ("map_cpu", "map_ldom", "mask_ldom", "rank")


def read(claim: Claim) -> None:
    environ = claim.environ
    step = "SLURM_STEP_ID" if "SLURM_STEP_ID" in environ else "SLURM_STEPID"
    if environ[step].startswith("-") or claim.number(step, high=1 << 32) > _LAST_NORMAL_STEP:
        raise NotThisLauncher
    if _is_batch_script(claim):
        raise NotThisLauncher
    claim.require(rank="SLURM_PROCID", world_size="SLURM_STEP_NUM_TASKS SLURM_NTASKS")
    if _is_terminal_shell(claim):
        raise NotThisLauncher
    claim.owns_pmi = _owns_pmi(claim)
    claim.take(local_rank="SLURM_LOCALID", secret="PMI_SHARED_SECRET")
    claim.take(num_nodes="SLURM_STEP_NUM_NODES", node_rank="SLURM_NODEID")
    claim.check()
    _read_hosts(claim)
    attempt = environ.get("SLURM_RESTART_COUNT", "0")
    claim.job_id = f"{environ.get('SLURM_JOB_ID', '')}.{environ[step]}.{attempt}"
    claim.task_cpus = whole_number(environ.get("SLURM_CPUS_PER_TASK", "")) or None
    claim.masks_alike = len(set(environ.get("SLURM_CPU_BIND_LIST", "").split(","))) == 1
    if any(request in environ.get("SLURM_CPU_BIND_TYPE", "") for request in _REQUESTS):
        claim.intent = "asked"


def _is_terminal_shell(claim: Claim) -> bool:
    """`srun --pty bash` is a normal step, but what is typed into it runs once."""
    if "SLURM_PTY_PORT" not in claim.environ or claim.rank != 0:
        return False
    if claim.world_size == 1:
        return True
    # Steps started from that shell inherit the variable, so look at the task itself.
    task = procfs.command(whole_number(claim.environ.get("SLURM_TASK_PID", "")) or 0)
    if not task:
        raise RankbindError(
            f"{shown('SLURM_PTY_PORT', claim.environ['SLURM_PTY_PORT'])} suggests an `srun --pty` "
            f"shell, but {claim.cite('world_size')} a job of several ranks",
            "pass --launcher none in a shell, or unset SLURM_PTY_PORT before srun",
        )
    shell = task[0].rpartition("/")[2].lstrip("-") in procfs.SHELLS
    return shell and all(argument.startswith("-") for argument in task[1:])


def _is_batch_script(claim: Claim) -> bool:
    """A job that a task has submitted inherits that task's step, which then does not fit it.

    This is for where no ancestor can be seen; the title of slurmstepd says it for certain.
    """
    environ = claim.environ
    own = ("ENVIRONMENT", "SLURM_PROCID", "SLURM_NODEID", "SLURM_GTIDS")
    if [environ.get(name) for name in own] != ["BATCH", "0", "0", "0"] or claim.daemon_pid:
        return False
    counts = "SLURM_STEP_TASKS_PER_NODE"
    if counts in environ and allocations.slurm_counts(environ, counts)[0] > 1:
        return True
    lists = ("SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST")
    if "SLURM_HET_SIZE" in environ or not all(name in environ for name in lists):
        return False
    step_hosts, job_hosts = (set(allocations.slurm_hosts(environ, name)) for name in lists)
    return not step_hosts <= job_hosts


def _owns_pmi(claim: Claim) -> bool:
    """Another launcher's ranks inherit the step of its daemons."""
    environ = claim.environ
    if "PMIX_RANK" in environ:
        return environ.get("PMIX_NAMESPACE", "slurm.pmix").startswith("slurm.pmix")
    ours = {"PMI_RANK": str(claim.rank), "PMI_SIZE": str(claim.world_size)}
    return all(environ.get(name, value) == value for name, value in ours.items())


def _read_hosts(claim: Claim) -> None:
    """Where the step's tasks run, and whether the first host holds rank 0."""
    environ = claim.environ
    source = "SLURM_STEP_NODELIST"
    hosts = allocations.slurm_hosts(environ, source) if source in environ else []
    claim.fill("num_nodes", len(hosts) or None, source)
    if hosts and len(hosts) != claim.num_nodes:
        raise claim.malformed(source, f"contradicts {claim.cite('num_nodes')}")
    claim.check()
    node_id = claim.node_rank
    if node_id is None:
        return
    claim.node_key = f"node {node_id}"
    # A heterogeneous step numbers its nodes by component, but sorts this list.
    here = allocations.position(hosts, environ.get("SLURMD_NODENAME", ""))
    here = node_id if here is None else here
    # Inside an ordinary allocation only slurmstepd's title shows such a step: `[7.0+1]`.
    title = claim.daemon_command[0] if claim.daemon_command else ""
    is_heterogeneous = "SLURM_HET_SIZE" in environ or here != node_id or "+" in title
    local_ranks = _local_ranks(claim)
    counts = _task_counts(claim, node_id)
    if local_ranks and (not counts or is_heterogeneous):
        claim.put("local_world_size", len(local_ranks), "SLURM_GTIDS")
    elif counts:
        claim.put("local_world_size", counts[node_id], "SLURM_STEP_TASKS_PER_NODE")
    if not hosts:
        return
    claim.hosts = hosts
    claim.own_name = hosts[here]
    # Where Slurm's names do not resolve, srun's own address often is the first host's.
    claim.meeting_hosts = [hosts[0], *filter(None, [environ.get("SLURM_LAUNCH_NODE_IPADDR")])]
    claim.listens = here == 0 and claim.local_rank == 0
    if not is_heterogeneous:
        if _follows_list(claim, here, local_ranks, counts):
            claim.put_address(hosts[0], source)
            return
        claim.forget("node_rank")
    if "arbitrary" in environ.get("SLURM_DISTRIBUTION", ""):
        _read_arbitrary_order(claim, hosts)
    if claim.rank == 0 or 0 in local_ranks:
        claim.fill("node_rank", 0, "SLURM_GTIDS")
        claim.fill("master_addr", hosts[here], "SLURM_GTIDS")
    elif local_ranks and len(hosts) == 2:
        claim.fill("node_rank", 1, "SLURM_GTIDS")
        claim.fill("master_addr", hosts[1 - here], "SLURM_GTIDS")


def _local_ranks(claim: Claim) -> list[int]:
    numbers = map(whole_number, claim.environ.get("SLURM_GTIDS", "").split(","))
    ranks = sorted(number for number in numbers if number is not None)
    return ranks if claim.rank in ranks else []


def _task_counts(claim: Claim, node_id: int) -> list[int]:
    source = "SLURM_STEP_TASKS_PER_NODE"
    if source not in claim.environ:
        return []
    counts = allocations.slurm_counts(claim.environ, source)
    if node_id >= len(counts) or sum(counts) != claim.world_size:
        raise claim.malformed(source, f"contradicts {claim.cite('world_size')}")
    return counts


def _follows_list(claim: Claim, here: int, local_ranks: list[int], counts: list[int]) -> bool:
    """Whether the ranks were dealt to the hosts in the list's order, as far as this host sees."""
    environ = claim.environ
    distribution = environ.get("SLURM_DISTRIBUTION", "")
    # From 26.05, which also brought this id, the network's topology decides the order.
    has_topology = environ.get("SLURM_TOPOLOGY_ADDR_PATTERN", "node") != "node"
    if "arbitrary" in distribution or (has_topology and "SLURM_JOB_SLUID" in environ):
        return False
    lowest = local_ranks[0] if local_ranks else None
    if claim.rank == 0 or lowest == 0:
        return here == 0
    if lowest is None or not counts:
        return True
    if "plane" in distribution:
        return here > 0
    in_one_block = len(local_ranks) > 1 and local_ranks[-1] - lowest == len(local_ranks) - 1
    return lowest == sum(counts[:here]) or (lowest == here and not in_one_block)


def _read_arbitrary_order(claim: Claim, hosts: list[str]) -> None:
    """With `-m arbitrary` only the user's host file, if any, knows which rank went where."""
    text = files.read(claim.environ.get("SLURM_HOSTFILE", "")) or ""
    try:
        places = hostlist.expand(text)[: claim.world_size]
    except RankbindError:
        return
    order = list(dict.fromkeys(places))
    whole = len(places) == claim.world_size and sorted(order) == sorted(hosts)
    if whole and places[claim.rank or 0] == claim.own_name:
        claim.put("node_rank", order.index(claim.own_name), "SLURM_HOSTFILE")
        claim.put_address(order[0], "SLURM_HOSTFILE")
