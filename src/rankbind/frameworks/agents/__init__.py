"""Agents: commands such as torchrun, which start a node's ranks themselves.

Each has a file with its `SWITCHES` and a function `read`, which notes what its flags and settings
say. An agent that is configured by flags also has a pure function `additions`. That gets the job's
layout, this node's count of ranks, and whether --per-node or the platform stated that count.
"""

from __future__ import annotations

from ...base.hints import Mapping, Record
from ..programs import Position

ATTACHMENT = "/rankbind-attachment"  # in a flag, stands for the path of `Additions.attachment`


class Stated(Record):
    """What an agent's own flags and settings say about the job. Empty where they do not."""

    name: str = ""
    node_rank: int | None = None
    num_nodes: int | None = None
    address: str = ""
    zero_listens: bool = True  # node 0 serves at `address`, and we know which node that is
    stands_alone: str = ""  # the flag by which it ignores all other nodes
    finds_peers: bool = False  # it is elastic, so we must not wait for its other nodes
    needs_even_nodes: bool = False
    needs_flags: bool = True  # false if it reads variables, which reach it inside a script too
    is_told: bool = True  # whether it relies on us for the node count
    is_unaware: bool = False  # it knows of no other node unless it gets our flags

    def spans(self, num_nodes: int) -> bool:
        """Whether the agent is meant for all nodes. Otherwise our node rank would make it hang."""
        return not self.stands_alone and (self.num_nodes or num_nodes) >= num_nodes


class Agent(Record):
    flags: Mapping[str, str]  # spelled with underscores; a switch's value is empty
    stated: Stated
    position: Position | None = None  # where our flags go; None in a script's file
    in_shell: bool = False
    is_conditional: bool = False
    settings: Mapping[str, str] | None = None  # the values in its configuration file
    is_optional: bool = False  # it is in a branch, and the command may run a rank instead


class Additions(Record):
    variables: Mapping[str, str]
    flags: Mapping[str, object]  # True for a switch. The user's own flags stay
    attachment: str = ""
