"""From everyone's answers at the roll call to each member's view of the job. Pure."""

from __future__ import annotations

from ..base import fields
from ..base.cpulist import format_list
from ..base.errors import RankbindError
from ..base.hostlist import fold
from ..base.records import TYPE_CHECKING, Record
from ..base.text import clip

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence


class Member(Record):
    """One who attends: a rank, or a node that will start `ranks` of them."""

    number: int
    size: int  # how many members it expects
    host: str  # for messages
    node: str  # equal for members on one node
    seat: str = ""  # passed on unread to the node's other members
    ranks: int = 1
    local_rank: int | None = None  # if its launcher says so
    local_size: int | None = None
    name: str = ""  # by which the others can reach it, if it has such a name
    port: int = 0  # rank 0, where it does not hold the roll call, brings the framework's port
    via: str = ""  # the name or address by which it reached the roll call

    def encode(self) -> str:
        return fields.encode(self._asdict())

    @classmethod
    def decode(cls, message: fields.Fields) -> Member:
        return cls(
            number=message.number("number"),
            size=message.number("size"),
            host=clip(message["host"]),
            node=message["node"],
            seat=message["seat"],
            ranks=message.number("ranks"),
            local_rank=message.optional_number("local_rank"),
            local_size=message.optional_number("local_size"),
            name=message["name"],
            port=message.number("port"),
            via=message["via"],
        )


class Layout(Record):
    """What one member learns."""

    first_rank: int
    world_size: int
    local_rank: int
    node_rank: int
    num_nodes: int
    even: bool  # all nodes have as many ranks
    consecutive: bool  # each node's ranks follow one another
    master_addr: str = ""
    master_port: int = 0
    own_address: str = ""  # this node's address towards the others; empty on one node
    speaks_for: str = ""  # the hosts seated like this one, if it is their first; it warns for all
    seats: tuple[str, ...] = ()  # of the node's members, by local rank


def group_by_node(members: Sequence[Member]) -> list[list[Member]]:
    """Nodes in the order of their lowest rank, each with its members by local rank."""
    nodes = _grouped(members, lambda member: member.node)
    odd = next(filter(_contradicts_launcher, nodes), None)
    if odd and all(member.local_rank is not None for member in members):
        # Containers with host names of their own: the launcher's local ranks know better.
        blocks = _grouped(members, lambda member: member.number - (member.local_rank or 0))
        if len(blocks) < len(nodes) and not any(map(_contradicts_launcher, blocks)):
            return blocks
        if all(_is_whole(block) for block in blocks):
            return blocks  # hand-set "nodes" that share a machine
    if odd:
        stated = ", ".join(f"{member.local_rank} of {member.local_size}" for member in odd[:8])
        raise RankbindError(
            f"ranks {format_list(member.number for member in odd)} are on {odd[0].host}, but their "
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


def lay_out(members: Sequence[Member], nodes: list[list[Member]]) -> dict[int, Layout]:
    """Each member's layout, by its number, still without addresses."""
    first_ranks = [0]
    for member in members:
        first_ranks.append(first_ranks[-1] + member.ranks)
    even = len({sum(member.ranks for member in node) for node in nodes}) == 1
    in_order = (member.number for node in nodes for member in node)
    consecutive = all(number == position for position, number in enumerate(in_order))
    alike: dict[tuple[tuple[str, int], ...], list[int]] = {}
    for node_rank, node in enumerate(nodes):
        alike.setdefault(tuple((member.seat, member.ranks) for member in node), []).append(
            node_rank
        )
    speakers = {ranks[0]: clip(fold(nodes[n][0].host for n in ranks)) for ranks in alike.values()}
    return {
        member.number: Layout(
            *(first_ranks[member.number], first_ranks[-1], local_rank, node_rank, len(nodes)),
            *(even, consecutive),
            speaks_for=speakers.get(node_rank, ""),
        )
        for node_rank, node in enumerate(nodes)
        for local_rank, member in enumerate(node)
    }
