"""The records that pass between the steps."""

from __future__ import annotations

from ..base.hints import TYPE_CHECKING, Mapping, Record, Sequence
from ..machine.model import Machine, View

if TYPE_CHECKING:
    from ..findings.catalogue import Finding
    from ..frameworks.agents import Agent
    from ..frameworks.programs import Program
    from ..launchers.job import Job
    from ..placement.model import Plan, Seat
    from ..process.rank import Placed

# What this process is about to be.
ALONE = "alone"
RANK = "rank"  # a rank that a launcher or an agent has started
NODE = "node"  # rankbind starts this node's ranks
AGENT = "agent"  # the command, such as torchrun, starts them


class Command(Record):
    """The user's command, and what its text shows. Empty under `init()`."""

    path: str = ""
    words: tuple[str, ...] = ()
    programs: Sequence[Program] = ()
    agent: Agent | None = None  # found on the command line, or declared with --agent
    shown: Sequence[Agent] = ()  # all agents on the command line: `bash -c` may run several
    scripted: Sequence[Agent] = ()  # agents in a shell script, which may never run them
    forward: Sequence[str] = ()  # prefixes for our variables, if its container would drop them
    needs_local_rank: bool = False  # its script reads LOCAL_RANK, even when it runs alone


class Observation(Record):
    """All that is read before anything is decided."""

    mode: str
    job: Job
    host: str
    environ: Mapping[str, str]  # without the variables in `stale`
    command: Command
    stale: Sequence[str] = ()  # variables that rankbind exported for another process
    under_agent: bool = False  # an agent has held a rendezvous of its own
    mask_launcher: str = ""  # the launcher whose flags decide about CPUs and devices
    by_hand: bool = False  # no launcher has chosen the CPUs, so a narrow mask is the user's
    tasks: int | None = None  # that launcher's tasks on this node, if it started an agent
    per_node: int | str | None = None
    ranks: int = 1  # how many ranks this process is, or will start
    mask: frozenset[int] = frozenset()
    memory_policy: str = ""
    machine: Machine | None = None  # unknown off Linux
    view: View = View()
    may_spawn: bool = False  # it runs alone and sees several accelerators, so it gets no rank
    seat: Seat | None = None
    assumed_seats: Sequence[Seat] = ()  # inferred without a roll call: the node's, or only our own
    user_set_threads: bool = False
    modules: Sequence[str] = ()  # libraries that the program has imported, under `init()`
    arguments: Sequence[str] = ()  # of the command, or of the running program
    run_id: str = ""  # used if there is no roll call to assign one
    network: Mapping[str, str] = {}  # variables for gloo's and NCCL's sockets  # noqa: RUF012
    doubts: Sequence[Finding] = ()  # warnings that all ranks have; one prints them
    own_doubts: Sequence[Finding] = ()  # warnings that only this process has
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
    seats: Sequence[Seat]  # the seats that the plan was made for
    troubles: Sequence[Finding]


class Applied(Record):
    """What really happened."""

    placed: Placed
    is_bound: bool  # false if the kernel refused the CPUs
    memory_policy: str
    troubles: Sequence[Finding]
