"""torchrun reads its defaults from PET_* variables, which reach it behind any wrapper."""

from __future__ import annotations

from ...base.hints import Mapping, Sequence
from ...base.hostlist import is_host_name, is_loopback, without_port
from ...base.text import whole_number
from ...meeting.model import Layout
from . import Agent

SWITCHES = ("standalone", "m", "module", "no_python", "run_path", "use_env", "virtual_local_rank")
# torchrun accepts any unique abbreviation of a flag, such as the common --nnode.
_CHECKED = ("nnodes", "node_rank", "standalone", "master_addr", "rdzv_endpoint", "rdzv_backend")


def _in_full(name: str) -> str:
    fitting = [flag for flag in _CHECKED if flag.startswith(name)]
    return fitting[0] if len(fitting) == 1 and len(name) > 1 else name


def read(agent: Agent, environ: Mapping[str, str]) -> Agent:
    flags = {_in_full(name): value for name, value in agent.flags.items()}
    endpoint = flags.get("rdzv_endpoint", environ.get("PET_RDZV_ENDPOINT", ""))
    is_static = flags.get("rdzv_backend", environ.get("PET_RDZV_BACKEND", "static")) == "static"
    address = without_port(endpoint) or (flags.get("master_addr", "") if is_static else "")
    fewest, _, most = flags.get("nnodes", "").partition(":")
    is_elastic = most not in ("", fewest)
    stands_alone = ""
    if "standalone" in flags:
        stands_alone = "--standalone"
    elif environ.get("PET_STANDALONE", "0") != "0":
        stands_alone = "with PET_STANDALONE"
    elif "nnodes" not in flags and is_loopback(address) and endpoint.endswith(":0"):
        stands_alone = f"--rdzv-endpoint {endpoint}"
    stated = agent.stated._replace(
        node_rank=whole_number(flags.get("node_rank", "")) if is_static else None,
        num_nodes=None if is_elastic else whole_number(fewest),
        address=address if is_host_name(address) else "",
        zero_listens=is_static,
        stands_alone=stands_alone,
        finds_peers=is_elastic or "PET_RDZV_ENDPOINT" in environ,
        needs_flags=False,
        is_told="nnodes" not in flags,
    )
    return agent._replace(flags=flags, stated=stated)


def defaults(agents: Sequence[Agent], layout: Layout) -> dict[str, str]:
    """The PET_* variables, which all of a command's agents share. `agents` are those we can see."""
    joining = [agent for agent in agents if _joins(agent, layout)]
    if agents and not joining:
        return {}
    # With PET_NNODES=1:N, a static rendezvous waits for all N nodes, while --standalone waits for
    # one only.
    may_stand_alone = layout.num_nodes > 1 and (
        not agents or any(agent not in joining or "$" in agent.flags for agent in agents)
    )
    address = f"[{layout.master_addr}]" if ":" in layout.master_addr else layout.master_addr
    variables = {
        "PET_NNODES": f"1:{layout.num_nodes}" if may_stand_alone else str(layout.num_nodes),
        "PET_NODE_RANK": str(layout.node_rank),
        "PET_MASTER_ADDR": address,
        "PET_MASTER_PORT": str(layout.master_port),
    }
    if joining and all(map(_lacks_endpoint, joining)):
        variables["PET_RDZV_ENDPOINT"] = f"{address}:{layout.master_port}"
    return variables


def _joins(agent: Agent, layout: Layout) -> bool:
    if layout.num_nodes == 1 and agent.flags.get("nnodes", "1") not in ("1", "1:1"):
        return False  # its other nodes were started in some other way
    return agent.stated.spans(layout.num_nodes)


def _lacks_endpoint(agent: Agent) -> bool:
    is_static = agent.flags.get("rdzv_backend", "static") == "static"
    return not is_static and "rdzv_endpoint" not in agent.flags
