"""Checks of the agents' own flags against each other and against the nodes that have met. Pure."""

from __future__ import annotations

from ...base.errors import RankbindError
from ...base.hints import Record
from ...base.hostlist import is_loopback, short_name
from ...base.text import count
from . import Stated

_DROP_FLAG = "drop the flag, since rankbind sets it"


class AgentNode(Record):
    host: str
    machine: str  # an id; nodes on one machine can use a loopback address
    ranks: int
    stated: Stated


def check(nodes: list[AgentNode]) -> None:
    """Raise if the agents could never form one job."""
    first = nodes[0].stated
    if len(nodes) == 1 or (first.num_nodes or len(nodes)) < len(nodes):
        return  # several jobs, perhaps on purpose: that gets a warning
    for node in nodes:
        if node.stated.num_nodes not in (None, len(nodes)):
            raise RankbindError(
                f"{node.stated.name} on {node.host} would wait for {node.stated.num_nodes} nodes, "
                f"but the job has {len(nodes)}",
                f"{_DROP_FLAG}; or add --meet off if the others start in another job",
            )
    _check_numbers(nodes)
    _check_address(nodes)
    if first.needs_even_nodes and (odd := [n for n in nodes if n.ranks != nodes[0].ranks]):
        raise RankbindError(
            f"{first.name} cannot run uneven nodes: {nodes[0].host} would start "
            f"{count(nodes[0].ranks, 'rank')}, and {odd[0].host} {odd[0].ranks}",
            f"give all nodes the same, or start the script with --per-node and no {first.name}",
        )


def _check_numbers(nodes: list[AgentNode]) -> None:
    hosts: dict[int, str] = {}
    fix = f"{_DROP_FLAG} (a batch script fills in --node_rank once, for all nodes)"
    for own, node in enumerate(nodes):
        number = own if node.stated.node_rank is None else node.stated.node_rank
        fact = f"{node.stated.name} has the node rank {number}"
        if number in hosts:
            raise RankbindError(f"{fact} on both {hosts[number]} and {node.host}", fix)
        if number >= len(nodes):
            raise RankbindError(f"{fact} on {node.host}, of {len(nodes)} nodes", fix)
        hosts[number] = node.host
    first = nodes[0]
    if first.stated.node_rank and first.stated.is_told and not first.stated.address:
        raise RankbindError(
            f"{first.stated.name} has the node rank 0 on {hosts[0]}, but the job's first node is "
            f"{first.host}",
            _DROP_FLAG,
        )


def _check_address(nodes: list[AgentNode]) -> None:
    for node in nodes[1:]:
        address = node.stated.address
        is_first = node.stated.node_rank == 0
        if is_loopback(address) and node.machine != nodes[0].machine and not is_first:
            raise RankbindError(
                f"{node.stated.name} on {node.host} would look for the other nodes at {address}, "
                "a loopback address",
                f"{_DROP_FLAG}, or give the first node's name",
            )
    own = [short_name(node.stated.address) == short_name(node.host) for node in nodes]
    if all(own) and len({node.machine for node in nodes}) > 1:
        raise RankbindError(
            f"{nodes[0].stated.name} has its own host as the job's address on every node "
            f"({nodes[0].stated.address}, {nodes[1].stated.address})",
            f"{_DROP_FLAG}, or give all the first node's name",
        )
    zero = next((node for node in nodes if node.stated.node_rank == 0), nodes[0])
    stated = zero.stated
    named = {node.machine for node in nodes if short_name(node.host) == short_name(stated.address)}
    if stated.address and stated.zero_listens and named and zero.machine not in named:
        raise RankbindError(
            f"{stated.name} would look for node 0 at {stated.address}, but that is on {zero.host}",
            f"{_DROP_FLAG}, or give the first node's name",
        )
