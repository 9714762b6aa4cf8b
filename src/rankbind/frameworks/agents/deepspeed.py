"""DeepSpeed's runner is configured by flags and a host file.

Given a GPU count or a host file, it overwrites CUDA_VISIBLE_DEVICES with the numbers of its slots.
We therefore give it the job's own GPU numbers as its slots.
"""

from __future__ import annotations

from ...base.errors import RankbindError
from ...base.hints import Mapping
from ...base.hostlist import is_host_name
from ...base.text import count, shown, whole_number
from .model import ATTACHMENT, Additions, Agent, Node, Stated

DEFAULTS = Stated("deepspeed")
SWITCHES = (
    "module", "no_python", "no_ssh", "no_local_rank", "bind_cores_to_rank", "no_ssh_check",
    "force_multi", "save_pid", "quiet", "q",
)  # fmt: skip
_MASK = "CUDA_VISIBLE_DEVICES"
_FILTERS = ("include", "i", "exclude", "e")
_COUNTS = ("num_gpus", "num_accelerators")


def read(agent: Agent, environ: Mapping[str, str]) -> Agent:
    flags = agent.flags
    is_told = flags.keys().isdisjoint(("hostfile", "H", "no_ssh"))
    address = flags.get("master_addr", "")
    stated = agent.stated._replace(
        node_rank=whole_number(flags.get("node_rank", "")),
        num_nodes=whole_number(flags.get("num_nodes", "")),
        address=address if is_host_name(address) else "",
        needs_even_nodes=is_told and flags.keys().isdisjoint(_COUNTS),
        is_told=is_told,
        is_unaware=is_told and flags.keys().isdisjoint(("node_rank", "$")),
    )
    return agent._replace(stated=stated)


def additions(agent: Agent, node: Node, environ: Mapping[str, str]) -> Additions:
    if not agent.stated.is_told:
        return Additions({}, {})
    if node.num_nodes > 1:
        return _across_nodes(agent, node, environ)
    flags: dict[str, object] = {"master_port": node.master_port}
    if not node.count_is_stated or not agent.flags.keys().isdisjoint((*_FILTERS, *_COUNTS)):
        return Additions({}, flags)
    if environ.get(_MASK):
        return Additions({_MASK: ",".join(map(str, _slots(node, environ)))}, flags)
    return Additions({}, {**flags, "num_gpus": node.ranks_here})


def _across_nodes(agent: Agent, node: Node, environ: Mapping[str, str]) -> Additions:
    if filters := [name for name in _FILTERS if name in agent.flags]:
        raise RankbindError(
            f"deepspeed's {shown('--' + filters[0], agent.flags[filters[0]])} needs a host file, "
            f"and this job of {node.num_nodes} nodes has none",
            f"choose each node's GPUs with {_MASK} instead",
        )
    flags: dict[str, object] = {"hostfile": ATTACHMENT, "no_ssh": True, "node_rank": node.node_rank}
    flags |= {"master_addr": node.master_addr, "master_port": node.master_port}
    # Without ssh it reads only the number of hosts, and their slots.
    hosts = [f"node{number}" for number in range(node.num_nodes)]
    slots = node.ranks_here
    if environ.get(_MASK) and agent.flags.keys().isdisjoint(_COUNTS):
        chosen = _slots(node, environ)
        slots = max(chosen) + 1
        if "num_nodes" not in agent.flags:  # it refuses the two together
            flags["include"] = "@".join(f"{host}:{','.join(map(str, chosen))}" for host in hosts)
        elif chosen != list(range(slots)):
            raise RankbindError(
                f"given --num_nodes, deepspeed would replace {shown(_MASK, environ[_MASK])}",
                "drop that flag, since rankbind gives deepspeed the node count",
            )
    return Additions({}, flags, "".join(f"{host} slots={slots}\n" for host in hosts))


def _slots(node: Node, environ: Mapping[str, str]) -> list[int]:
    entries = environ[_MASK].split(",")
    numbers = [number for number in map(whole_number, entries) if number is not None]
    if len(numbers) < len(entries):
        raise RankbindError(
            f"deepspeed would replace {shown(_MASK, environ[_MASK])}, as it takes only numbers",
            "start the script with `rankbind run --per-node gpu`, without deepspeed's runner",
        )
    if not node.count_is_stated:
        return numbers
    if len(numbers) < node.ranks_here:
        raise RankbindError(
            f"deepspeed needs a GPU for each of {count(node.ranks_here, 'rank')}, but "
            f"{shown(_MASK, environ[_MASK])}",
            "lower --per-node, or ask for more GPUs",
        )
    return numbers[: node.ranks_here]
