"""Who has come to the roll call, who is missing, and each node's place in the job. Pure."""

from __future__ import annotations

from ..base import hostlist
from ..base.cpulist import format_list
from ..base.errors import RankbindError
from ..base.hints import Callable, Sequence
from ..base.text import clip
from .model import Endpoint, Layout, Member


class Roll:
    def __init__(self, endpoint: Endpoint, server: Member) -> None:
        self._endpoint = endpoint
        self._server = server
        self._numbers_them = server.number is None
        self.members: dict[int, Member] = {}
        self.add(server)

    def describe(self, member: Member) -> str:
        number = "" if member.number is None else f" {member.number}"
        return f"{self._endpoint.noun}{number} on {member.host}"

    def add(self, member: Member) -> int:
        """Returns the member's number. Raises if the member cannot belong to this job."""
        server, noun = self._server, self._endpoint.noun
        if member.size != server.size:
            raise RankbindError(
                f"the {noun}s disagree on the job's size: {self.describe(member)} says "
                f"{member.size}, {self.describe(server)} says {server.size}",
                "give all the same " + ("--nnodes" if noun == "node" else "WORLD_SIZE"),
            )
        if (member.number is None) != self._numbers_them:
            raise RankbindError(
                f"only one of {self.describe(member)} and {self.describe(server)} has a number",
                "give --node-rank to all nodes, or to none",
            )
        if member.number in self.members:
            raise RankbindError(
                f"duplicate {noun} {member.number}: one is on {self.members[member.number].host}, "
                f"another on {member.host}",
                f"number the {noun}s apart, and give each job its own MASTER_PORT",
            )
        if self._endpoint.chosen_port and member.port != server.port:
            raise RankbindError(
                f"the {noun}s disagree on the port: {self.describe(server)} has "
                f"{self._endpoint.chosen_port}, {self.describe(member)} has {member.port}",
                "choose the port once, before the launcher, or unset it and rankbind will",
            )
        number = member.number
        if number is None:
            number = len(self.members)
            member = member._replace(number=number, node=f"node {number}")
        self.members[number] = member
        return number

    @property
    def is_complete(self) -> bool:
        return len(self.members) == self._server.size

    def in_order(self) -> list[Member]:
        return [self.members[number] for number in range(self._server.size)]

    def missing(self) -> str:
        size, noun = self._server.size, self._endpoint.noun
        numbers = [number for number in range(size) if number not in self.members]
        plural = "" if len(numbers) == 1 else "s"
        text = f"{noun}{plural} {clip(format_list(numbers), 400)} of {size}"
        if hosts := self._hosts_of(numbers):
            return f"{text} on {clip(hostlist.fold(hosts), 400)}"
        present = hostlist.fold(member.host for member in self.members.values())
        return f"{text}; present: {clip(present, 200)}"

    def _hosts_of(self, missing: list[int]) -> list[str]:
        expected = self._endpoint.hosts
        nodes = _grouped([*self.members.values()], lambda member: member.node)
        hosts = [node[0].host for node in nodes if len(node) < (node[0].local_size or 0)]
        by_number = self._endpoint.noun == "node" and not self._numbers_them
        if by_number and len(expected) == self._server.size:
            return hosts + [expected[number] for number in missing]
        seen = {hostlist.short_name(member.host) for member in self.members.values()}
        return hosts + [host for host in expected if hostlist.short_name(host) not in seen]


def group_by_node(members: Sequence[Member]) -> list[list[Member]]:
    """Nodes in the order of their lowest rank, each with its members by local rank."""
    nodes = _grouped(members, lambda member: member.node)
    odd = next(filter(_contradicts_launcher, nodes), None)
    if odd and all(member.local_rank is not None for member in members):
        # Try grouping by local ranks instead. Containers on one node may have different host
        # names, and hand-set "nodes" that state their sizes may share a machine.
        blocks = _grouped(members, lambda member: (member.number or 0) - (member.local_rank or 0))
        is_plausible = len(blocks) < len(nodes) or all(member.local_size for member in members)
        if is_plausible and not any(map(_contradicts_launcher, blocks)):
            return blocks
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


def lay_out(nodes: list[list[Member]]) -> list[Layout]:
    """For each node, the part of the layout that its members share, without addresses."""
    counts = [sum(member.ranks for member in node) for node in nodes]
    in_order = (member.number for node in nodes for member in node)
    even = len(set(counts)) == 1
    consecutive = all(number == position for position, number in enumerate(in_order))
    world_size, speakers = sum(counts), _speakers(nodes)
    return [
        Layout(
            first_rank=0,
            world_size=world_size,
            local_rank=0,
            node_rank=node_rank,
            num_nodes=len(nodes),
            even=even,
            consecutive=consecutive,
            speaks_for=speakers.get(node_rank, ""),
            payloads=tuple(member.payload for member in node),
        )
        for node_rank, node in enumerate(nodes)
    ]


def _speakers(nodes: list[list[Member]]) -> dict[int, str]:
    """The first of several identical nodes warns for all. Maps its node rank to their hosts."""
    alike: dict[tuple[tuple[str, int], ...], dict[int, str]] = {}
    for node_rank, node in enumerate(nodes):
        shape = tuple((member.payload, member.ranks) for member in node)
        alike.setdefault(shape, {})[node_rank] = node[0].host
    return {min(hosts): clip(hostlist.fold(hosts.values())) for hosts in alike.values()}
