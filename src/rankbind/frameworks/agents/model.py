"""An agent as its command line shows it, and what it is told."""

from __future__ import annotations

from ...base.records import TYPE_CHECKING, Record

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from ..words import Position

ATTACHMENT = "/rankbind-attachment"  # in a flag, stands for the path of `Additions.attachment`


class Stated(Record):
    """What an agent's own flags and settings say about the job. Empty where they do not."""

    name: str = ""
    node_rank: int | None = None
    num_nodes: int | None = None
    address: str = ""
    zero_listens: bool = True  # at the address, and we know which node that is
    stands_alone: str = ""  # the flag by which it ignores all other nodes
    finds_peers: bool = False  # whose number we cannot know, so that we must not wait for them
    needs_even_nodes: bool = False
    needs_flags: bool = True  # to be told; variables would also reach it inside a script
    is_told: bool = True  # whether it relies on us for the node count
    is_unaware: bool = False  # of other nodes, unless it gets our flags

    def spans(self, num_nodes: int) -> bool:
        """Whether it is meant for all the nodes. If not, our node rank could only make it hang."""
        return not self.stands_alone and (self.num_nodes or num_nodes) >= num_nodes


class Agent(Record):
    flags: Mapping[str, str]  # spelled with underscores; a switch's value is empty
    stated: Stated
    position: Position | None = None  # where our flags go; None in a script's file
    in_shell: bool = False
    settings: Mapping[str, str] | None = None  # of its configuration file
    is_conditional: bool = False
    is_optional: bool = False  # it is in a branch, and the command may run a rank instead
    all_shown: Sequence[Agent] = ()  # by the command line, in order: a shell's text may run several


class Node(Record):
    """Where the agent's node stands in the job."""

    node_rank: int
    num_nodes: int
    master_addr: str
    master_port: int
    ranks_here: int
    ranks_in_all: int
    count_is_stated: bool  # by --per-node or the platform, not guessed from the devices


class Additions(Record):
    variables: Mapping[str, str]
    flags: Mapping[str, object]  # True for a switch. The user's own flags stay
    attachment: str = ""
