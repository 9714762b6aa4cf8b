"""The records that pass between the steps."""

from __future__ import annotations

from ..base.records import TYPE_CHECKING, Record
from ..machine.model import View

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from ..findings.catalogue import Finding
    from ..frameworks.agents.model import Agent
    from ..frameworks.programs import Program
    from ..launchers.job import Job
    from ..machine.model import Machine
    from ..placement.model import Plan, Seat
    from ..process.rank import Placed

# What this process is about to be.
ALONE = "alone"
RANK = "rank"  # one of a launcher's or an agent's
NODE = "node"  # the maker of its node's ranks
AGENT = "agent"  # a command that will make them


class Command(Record):
    """The user's command, and what it shows. Empty inside a program that is already running."""

    path: str = ""
    words: tuple[str, ...] = ()
    programs: Sequence[Program] = ()
    agent: Agent | None = None  # on the command line, or by the user's word
    scripted: Sequence[Agent] = ()  # in a script that it runs, which may never get to them
    cleans_environment: bool = False  # it starts a container that would drop our variables
    needs_local_rank: bool = False  # its script reads LOCAL_RANK, even when it runs alone


class Observation(Record):
    """All that is read before anything is decided."""

    mode: str
    job: Job
    host: str
    environ: Mapping[str, str]  # without what is stale
    command: Command
    stale: Sequence[str] = ()  # our own exports for another process
    under_agent: bool = False  # an agent has held a rendezvous of its own
    mask_launcher: str = ""  # whose flags decide about CPUs and devices
    by_hand: bool = False  # no launcher has chosen the CPUs, so a narrow mask is the user's
    tasks: int | None = None  # that launcher's processes on this node, where it started an agent
    per_node: int | str | None = None
    ranks: int = 1  # that this process stands for
    mask: frozenset[int] = frozenset()
    memory_policy: str = ""
    machine: Machine | None = None  # unknown off Linux
    view: View = View()
    may_spawn: bool = False  # it runs alone and sees several accelerators, so it gets no rank
    seat: Seat | None = None
    assumed_seats: Sequence[Seat] = ()  # the node's, where the ranks will not meet
    assumed_position: int = 0
    user_set_threads: bool = False
    modules: Sequence[str] = ()  # that a running program has imported
    arguments: Sequence[str] = ()  # of the command, or of the running program
    run_id: str = ""  # where no meeting will give one
    gloo_interface: str | None = None
    doubts: Sequence[Finding] = ()  # about the job, which other processes have too
    own_doubts: Sequence[Finding] = ()  # which only this one has
    troubles: Sequence[Finding] = ()  # why binding cannot work


class MemoryPolicy(Record):
    mode: str
    numa: Sequence[int]
    move_from: Sequence[int]  # where a running program may already hold pages


class Spec(Record):
    """All that is to be done to one process."""

    placed: Placed  # as it will be if all goes well
    cpus: frozenset[int] | None  # None leaves them alone
    memory: MemoryPolicy | None
    variables: Mapping[str, str | None]  # None removes one
    argv: tuple[str, ...]
    attachment: str = ""  # the text of a file that `argv` names
    forward: Sequence[str] = ()  # prefixes under which a container must get the variables too


class Decision(Record):
    specs: Sequence[Spec]  # this process's own, or one for each rank that it starts
    plan: Plan | None
    seats: Sequence[Seat]  # that the plan is for
    troubles: Sequence[Finding]


class Applied(Record):
    """What really happened."""

    placed: Placed
    argv: tuple[str, ...]
    is_bound: bool  # false if the kernel refused the CPUs
    memory_policy: str
    troubles: Sequence[Finding]
