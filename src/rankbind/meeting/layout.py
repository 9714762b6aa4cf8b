"""From everyone's answers at the roll call to each member's view of the job. Pure."""

from __future__ import annotations

from ..base.cpulist import format_list
from ..base.errors import RankbindError
from ..base.hostlist import fold
from ..base.records import TYPE_CHECKING
from ..base.text import clip
from .model import Layout, Member

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence


def group_by_node(members: Sequence[Member]) -> list[list[Member]]:
    """Nodes in the order of their lowest rank, each with its members by local rank."""
    nodes = _grouped(members, lambda member: member.node)
    odd = next(filter(_contradicts_launcher, nodes), None)
    if odd and all(member.local_rank is not None for member in members):
        # Containers with host names of their own: the launcher's local ranks know better.
        blocks = _grouped(members, lambda member: (member.number or 0) - (member.local_rank or 0))
        if len(blocks) < len(nodes) and not any(map(_contradicts_launcher, blocks)):
            return blocks
        if all(_is_whole(block) for block in blocks):
            return blocks  # hand-set "nodes" that share a machine
    if odd:
        stated = ", ".join(f"{member.local_rank} of {member.local_size}" for member in odd[:8])
        numbers = format_list(member.number or 0 for member in odd)
        raise RankbindError(
            f"ranks {numbers} are on {odd[0].host}, but their "
            f"local ranks are {stated.replace('None', '?')}",
            "correct or unset LOCAL_RANK, LOCAL_WORLD_SIZE and NODE_RANK",
        )
    return nodes


def _grouped(members: Sequence[Member], key: Callable[[Member], object]) -> list[list[Member]]:
    nodes: dict[object, list[Member]] = {}
    for member in members:
        nodes.setdefault(key(member), []).append(member)
    for node in nodes.values():
        if all(member.local_rank is not None for member in node):
            node.sort(key=lambda member: member.local_rank or 0)
    return list(nodes.values())


def _contradicts_launcher(node: list[Member]) -> bool:
    return any(
        member.local_rank not in (None, position) or member.local_size not in (None, len(node))
        for position, member in enumerate(node)
    )


def _is_whole(node: list[Member]) -> bool:
    return not _contradicts_launcher(node) and all(member.local_size for member in node)


def first_ranks(members: Sequence[Member]) -> dict[int | None, int]:
    """By each member's number."""
    firsts = {}
    count = 0
    for member in members:
        firsts[member.number] = count
        count += member.ranks
    return firsts


def lay_out(nodes: list[list[Member]]) -> list[Layout]:
    """What each node's members learn alike, still without addresses."""
    counts = [sum(member.ranks for member in node) for node in nodes]
    in_order = (member.number for node in nodes for member in node)
    job = Layout(
        first_rank=0,
        world_size=sum(counts),
        local_rank=0,
        node_rank=0,
        num_nodes=len(nodes),
        even=len(set(counts)) == 1,
        consecutive=all(number == position for position, number in enumerate(in_order)),
    )
    speakers = _speakers(nodes)
    return [
        job._replace(
            node_rank=node_rank,
            speaks_for=speakers.get(node_rank, ""),
            payloads=tuple(member.payload for member in node),
        )
        for node_rank, node in enumerate(nodes)
    ]


def _speakers(nodes: list[list[Member]]) -> dict[int, str]:
    """Of the nodes that are alike the first warns for all: its number, and their hosts."""
    alike: dict[tuple[tuple[str, int], ...], list[int]] = {}
    for node_rank, node in enumerate(nodes):
        shape = tuple((member.payload, member.ranks) for member in node)
        alike.setdefault(shape, []).append(node_rank)
    return {ranks[0]: clip(fold(nodes[n][0].host for n in ranks)) for ranks in alike.values()}
