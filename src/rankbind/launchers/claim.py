"""What one launcher says about this process, and how its file reads that from variables."""

from __future__ import annotations

from ..base import hostlist
from ..base.errors import RankbindError
from ..base.options import MAX_RANKS, MAX_RANKS_PER_NODE
from ..base.records import TYPE_CHECKING
from ..base.text import shown, whole_number
from . import rows
from .job import Job
from .numbering import Numbering

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from .allocations import Allocation

_COUNTS = ("world_size", "local_world_size", "num_nodes")


class Claim(Numbering):
    """A launcher's file fills one in; the resolver completes the one that wins."""

    # Given to the launcher's file.
    daemon_pid = 0  # the launcher's process on this node, if it is an ancestor
    daemon_command: Sequence[str] = ()
    as_node = False  # the command starts a node's ranks, or its options describe a node
    is_agent = False  # the command is an agent, which can hold a rendezvous of its own

    # Set by the launcher's file.
    job_id = ""  # the same on all ranks, and different for any other job, step or attempt
    secret = ""  # a random value that the launcher gave to all ranks; never shown
    node_key = ""  # the launcher's own name for this node, which a container does not change
    own_name = ""  # the name by which other hosts can reach this one
    hosts: Sequence[str] = ()  # the hosts expected, to say which are missing
    meeting_hosts: Sequence[str] = ()  # names of the roll call's host, if not `master_addr`
    listens: bool | None = None  # whether the roll call is held here, if not at rank 0
    learns_address = False  # node 0 is not told its address, but those who call it are
    why_no_address = "does not say where the job meets"
    channel = ""  # how to ask the launcher for the roll call's address, if one must
    owns_pmi = True  # the PMI and PMIx variables, if any, are this launcher's
    under_agent = False  # an agent has held a rendezvous of its own: wait for nobody
    self_numbered = False  # the nodes take their numbers at the roll call
    task_cpus: int | None = None  # the CPUs that the launcher was told to give each task
    masks_alike: bool | None = None  # whether the node's ranks were all left the same CPU mask
    per_node: int | str | None = None  # the ranks that a platform wants on each node
    intent = "unknown"  # "asked" if the user provably chose the inherited CPU mask

    # Set by the resolver.
    error: RankbindError | None = None  # what stopped its file; raised only if this claim counts
    passed_through = False  # its variables were inherited from outside the nearest launcher
    outer: Claim | None = None  # the launcher that started this one
    allocation: Allocation | None = None
    address_is_users = False  # the user chose `master_addr`, so it is exported as it is

    def __init__(self, launcher: str, role: str, environ: Mapping[str, str], hostname: str) -> None:
        super().__init__(role, environ)
        self.launcher = launcher
        self.hostname = hostname
        self.doubts: list[tuple[str, str]] = []  # (finding's code, evidence)

    @property
    def row(self) -> rows.Launcher:
        return rows.find(self.launcher)

    @property
    def binder(self) -> Claim:
        """The launcher whose flags decide about CPUs. An agent has none, and passes its own on."""
        return self.outer if self.under_agent and self.outer else self

    def need(self, variable: str) -> str:
        if variable not in self.environ:
            known = ", ".join(map(self.cite, self.sources)) or f"the {self.launcher} variables"
            raise RankbindError(
                f"{variable} is not set, but with {known} it must be",
                f"set {variable}, or pass --launcher none if the others are left over",
            )
        return self.environ[variable]

    def number(self, variable: str, low: int = 0, high: int = MAX_RANKS) -> int:
        number = whole_number(self.need(variable))
        if number is None or not low <= number <= high:
            raise self.malformed(variable, f"is not a whole number from {low} to {high}")
        return number

    def malformed(self, source: str, why: str) -> RankbindError:
        """`source` is a variable or a file."""
        evidence = shown(source, self.environ[source]) if source in self.environ else source
        return RankbindError(f"{evidence} {why}", "correct or unset it")

    def require(self, field: str, variable: str) -> None:
        if field == "master_port":
            value = self.number(variable, 1, 65535)
        else:
            value = self.number(variable, low=1 if field in _COUNTS else 0)
        self.put(field, value, variable)

    def take(self, field: str, *variables: str) -> None:
        """Read a number from the first of the variables that is set."""
        for variable in variables:
            if variable in self.environ:
                self.require(field, variable)
                return

    def take_gpu_count(self, variable: str) -> None:
        """One rank for each GPU that the platform counts; a node without any runs one."""
        if variable in self.environ:
            self.per_node = self.number(variable, high=MAX_RANKS_PER_NODE) or None

    def take_address(self, variable: str) -> None:
        if self.environ.get(variable):
            self.put_address(hostlist.without_port(self.environ[variable]), variable)

    def put_address(self, host: str, source: str) -> None:
        if not hostlist.is_host_name(host):
            raise self.malformed(source, "does not hold a host name")
        self.put("master_addr", host, source)

    def put_hosts(self, hosts: Sequence[str], source: str) -> None:
        """The job's nodes, in the order of their ranks."""
        if not hosts:
            raise self.malformed(source, "names no host")
        self.hosts = hosts
        self.fill("num_nodes", len(hosts), source)
        self.put_address(hosts[0], source)

    def require_address(self) -> None:
        """Fail on every member, the first included, where the others could never find it."""
        others = (self.meeting_hosts, self.channel, self.allocation, self.learns_address)
        if not self.master_addr and not self.under_agent and not any(others):
            raise RankbindError(
                f"MASTER_ADDR is not set, and {self.launcher} {self.why_no_address}",
                f"set MASTER_ADDR to the host of {self.role} 0, or pass --master-addr",
            )

    def job(self) -> Job:
        return Job(
            role=self.role,
            launcher=self.launcher,
            rank=self.rank,
            world_size=self.world_size,
            local_rank=self.local_rank,
            local_world_size=self.local_world_size,
            node_rank=self.node_rank,
            num_nodes=self.num_nodes,
            master_addr=self.master_addr,
            master_port=self.master_port,
            sources=dict(self.sources),
        )


def two_agents(evidence: str) -> RankbindError:
    return RankbindError(
        f"{evidence}, but it starts a node's ranks itself: two agents of one job on one host "
        "would start every rank twice",
        "launch one per node "
        "(srun --ntasks-per-node=1, mpirun --map-by ppr:1:node, mpiexec -ppn 1)",
    )
