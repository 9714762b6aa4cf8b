"""What the parents say to each other."""

from __future__ import annotations

from ...base.records import Record
from ..evidence import Evidence

# From the leader.
HELLO = "hello"  # host, ranks: those on the leader's host; is_backup
ASK = "ask"  # depth
STOP = "stop"  # ranks: those that are ending by themselves
SAVE = "save"  # the time limit is near
START = "start"  # the next attempt; port
END = "end"  # status, or None for each its own

# How much evidence is asked for. A thorough answer has the recent calls, and fetched stacks.
BRIEF, THOROUGH = "brief", "thorough"


class Order(Record):
    kind: str
    attempt: int = 0
    host: str = ""
    ranks: tuple[int, ...] = ()
    is_backup: bool = False  # it speaks if the leader is lost
    depth: str = ""
    port: int = 0
    status: int | None = None


class Status(Record):
    """To the leader, whenever it changes and in answer to ASK. Each replaces the one before."""

    host: str = ""
    attempt: int = 0
    ranks: tuple[int, ...] = ()
    has_failed: bool = False  # a rank's status is not 0, or can no longer be
    is_stalled: bool = False  # a rank has waited, or been still, for --stall
    is_done: bool = False  # nothing of the attempt is left here
    status: int = 0  # of the first child to fail
    signal: int | None = None  # that ends the job from outside
    signal_ago: float = 0.0
    is_notice: bool = False  # the signal only warned of the end, as Slurm's --signal does
    has_killed: bool = False  # and has said so
    port: int = 0  # reserved for a next attempt
    answers: str = ""  # the depth that was asked for
    evidence: tuple[Evidence, ...] | None = None  # with an answer, and once it is done
