"""What a meeting takes and gives."""

from __future__ import annotations

from ..base.hints import Callable, Record, Sequence


class Endpoint(Record):
    """Where a roll call is held. One member serves it, and the others call in."""

    names: Sequence[str]  # of the server's host, best first
    ports: Sequence[int]  # it takes the first free one
    token: str
    noun: str = "rank"  # for messages: what a member is
    server: str = "rank 0"  # for messages: who serves
    loopback: bool = False  # all members are on one host
    by_interface: bool = False  # the members' names are addresses on a network that the user chose
    # Where the user has chosen the address or the port, each may be wrong. A member that finds
    # nobody there tries the spares, so that the server can repair the mistake or name it.
    chosen_address: str = ""
    chosen_port: str = ""  # how the user gave it, for messages
    spare_names: Sequence[str] = ()
    spare_ports: Sequence[int] = ()
    hosts: Sequence[str] = ()  # the expected hosts, so that the missing ones can be named


class Member(Record):
    """One who attends: a rank, or a node that will start `ranks` of them."""

    number: int | None  # None leaves it to the server
    size: int  # how many members it expects
    host: str  # for messages
    node: str  # equal for members on one node
    payload: str = ""  # passed on unread to the node's other members
    note: str = ""  # read only by the code that runs the server
    ranks: int = 1
    local_rank: int | None = None  # if its launcher says so
    local_size: int | None = None
    name: str = ""  # a name or address by which the others can reach it, if it has one
    port: int = 0  # for the framework: the user's, or the one that rank 0 has reserved
    via: str = ""  # the name or address by which it reached the server
    insists: bool = False  # it has no other server to try, so it is admitted whatever it runs


class Layout(Record):
    """What one member learns."""

    first_rank: int
    world_size: int
    local_rank: int
    node_rank: int
    num_nodes: int
    even: bool = True  # all nodes have as many ranks
    consecutive: bool = True  # each node's ranks follow one another
    master_addr: str = ""
    master_port: int = 0
    run_id: str = ""
    own_address: str = ""  # this node's address towards the others; empty on one node
    speaks_for: str = ""  # on the first of several identical nodes: their hosts, for warnings
    payloads: tuple[str, ...] = ()  # of the node's members, by local rank


class Suspicion(Record):
    """Why members may never come."""

    cause: str
    fix: str
    is_urgent: bool = True  # so likely that it is reported after a few seconds
    is_certain: Callable[[float], bool] | None = None  # given the seconds without any caller
