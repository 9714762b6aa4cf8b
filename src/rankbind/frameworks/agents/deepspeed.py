"""DeepSpeed's runner is configured by flags and a host file.

Given a GPU count or a host file, it overwrites CUDA_VISIBLE_DEVICES with the numbers of its slots.
We therefore give it the job's own GPU numbers as its slots.
"""

from __future__ import annotations

from ...base.errors import RankbindError
from ...base.hints import Mapping
from ...base.hostlist import is_host_name
from ...base.text import count, shown, whole_number
from ...meeting.model import Layout
from . import ATTACHMENT, Additions, Agent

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


def additions(
    agent: Agent, layout: Layout, ranks: int, count_is_stated: bool, environ: Mapping[str, str]
) -> Additions:
    if not agent.stated.is_told:
        return Additions({}, {})
    mask = environ.get(_MASK, "")
    if layout.num_nodes > 1:
        return _across_nodes(agent, layout, ranks, count_is_stated, mask)
    flags: dict[str, object] = {"master_port": layout.master_port}
    if not count_is_stated or not agent.flags.keys().isdisjoint((*_FILTERS, *_COUNTS)):
        return Additions({}, flags)
    if mask:
        return Additions({_MASK: ",".join(map(str, _slots(mask, ranks)))}, flags)
    return Additions({}, {**flags, "num_gpus": ranks})


def _across_nodes(
    agent: Agent, layout: Layout, ranks: int, count_is_stated: bool, mask: str
) -> Additions:
    if filters := [name for name in _FILTERS if name in agent.flags]:
        raise RankbindError(
            f"deepspeed's {shown('--' + filters[0], agent.flags[filters[0]])} needs a host file, "
            f"and this job of {layout.num_nodes} nodes has none",
            f"choose each node's GPUs with {_MASK} instead",
        )
    flags: dict[str, object] = {
        "hostfile": ATTACHMENT,
        "no_ssh": True,
        "node_rank": layout.node_rank,
    }
    flags |= {"master_addr": layout.master_addr, "master_port": layout.master_port}
    # Without ssh it reads only the number of hosts, and their slots.
    hosts = [f"node{number}" for number in range(layout.num_nodes)]
    slots = ranks
    if mask and agent.flags.keys().isdisjoint(_COUNTS):
        chosen = _slots(mask, ranks if count_is_stated else None)
        slots = max(chosen) + 1
        if "num_nodes" not in agent.flags:  # it refuses the two together
            flags["include"] = "@".join(f"{host}:{','.join(map(str, chosen))}" for host in hosts)
        elif chosen != list(range(slots)):
            raise RankbindError(
                f"given --num_nodes, deepspeed would replace {shown(_MASK, mask)}",
                "drop that flag, since rankbind gives deepspeed the node count",
            )
    return Additions({}, flags, "".join(f"{host} slots={slots}\n" for host in hosts))


def _slots(mask: str, ranks: int | None) -> list[int]:
    """The GPU numbers in the mask: one for each rank, or all of them."""
    entries = mask.split(",")
    numbers = [number for number in map(whole_number, entries) if number is not None]
    if len(numbers) < len(entries):
        raise RankbindError(
            f"deepspeed would replace {shown(_MASK, mask)}, as it takes only numbers",
            "start the script with `rankbind run --per-node gpu`, without deepspeed's runner",
        )
    if ranks and len(numbers) < ranks:
        raise RankbindError(
            f"deepspeed needs a GPU for each of {count(ranks, 'rank')}, but {shown(_MASK, mask)}",
            "lower --per-node, or ask for more GPUs",
        )
    return numbers[:ranks]
