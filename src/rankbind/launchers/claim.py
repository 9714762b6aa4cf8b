"""What one launcher says about this process. Every value remembers the variable that gave it."""

from __future__ import annotations

from ..base import hostlist
from ..base.errors import RankbindError
from ..base.hints import Mapping, Sequence
from ..base.options import MAX_RANKS, MAX_RANKS_PER_NODE
from ..base.text import shown, whole_number
from . import rows
from .allocations import Allocation
from .job import VALUES, Job

_COUNTS = ("world_size", "local_world_size", "num_nodes")
_TEXTS = ("job_id", "secret", "own_name", "master_addr")  # for these, empty means unset
_LESS_THAN = (
    ("rank", "world_size"),
    ("local_rank", "local_world_size"),
    ("node_rank", "num_nodes"),
    ("local_rank", "world_size"),
    ("node_rank", "world_size"),
)
_AT_MOST = (("local_world_size", "world_size"), ("num_nodes", "world_size"))


class NotThisLauncher(Exception):
    """A reader raises this if its launcher's variables are set, but it did not start us."""


class Claim:
    """A launcher's row and reader fill one in, and the resolver completes the one that wins."""

    rank: int | None = None
    world_size: int | None = None
    local_rank: int | None = None
    local_world_size: int | None = None
    node_rank: int | None = None
    num_nodes: int | None = None
    master_addr: str | None = None
    master_port: int | None = None

    # Given to the launcher's reader.
    daemon_pid = 0  # the launcher's process on this node, if it is an ancestor
    daemon_command: Sequence[str] = ()
    as_node = False  # the command starts a node's ranks, or its options describe a node
    is_agent = False  # the command is an agent, which can hold a rendezvous of its own

    # Set by the launcher's row or reader.
    job_id = ""  # the same on all ranks, and different for any other job, step or attempt
    secret = ""  # a random value that the launcher gave to all ranks; never shown
    node_key = ""  # the launcher's own name for this node, which a container does not change
    own_name = ""  # the name by which other hosts can reach this one
    hosts: Sequence[str] = ()  # the hosts expected, to say which are missing
    meeting_hosts: Sequence[str] = ()  # names of the roll call's host, if not `master_addr`
    listens: bool | None = None  # whether the roll call is held here, if not at rank 0
    learns_address = False  # only the other nodes are told node 0's address
    channel = ""  # how to ask the launcher for the roll call's address, if one must
    owns_pmi = True  # the PMI and PMIx variables, if any, are this launcher's
    under_agent = False  # its agent has already held a rendezvous, so it waits for nobody
    self_numbered = False  # the nodes take their numbers at the roll call
    task_cpus: int | None = None  # the CPUs that the launcher was told to give each task
    masks_alike: bool | None = None  # whether the node's ranks were all left the same CPU mask
    per_node: int | str | None = None  # the ranks that a platform wants on each node
    intent = "unknown"  # "asked" if the user provably chose the inherited CPU mask

    # Set by the resolver.
    error: RankbindError | None = None  # what stopped the reading; raised only if this claim counts
    passed_through = False  # its variables were inherited from outside the nearest launcher
    outer: Claim | None = None  # the launcher that started this one
    allocation: Allocation | None = None
    address_is_users = False  # the user chose `master_addr`, so it is exported as it is

    def __init__(self, launcher: str, role: str, environ: Mapping[str, str], hostname: str) -> None:
        self.launcher = launcher
        self.role = role  # "rank", "node" or "alone"
        self.environ = environ
        self.hostname = hostname
        self.sources: dict[str, str] = {}
        self.doubts: list[tuple[str, str]] = []  # (finding's code, evidence)

    @property
    def row(self) -> rows.Launcher:
        return rows.find(self.launcher)

    @property
    def binder(self) -> Claim:
        """The launcher whose flags decide about CPUs. An agent has none, and passes its own on."""
        return self.outer if self.under_agent and self.outer else self

    @property
    def size_field(self) -> str:
        """The field that counts the processes that the launcher started: ranks, or one a node."""
        return "world_size" if self.role == "rank" else "num_nodes"

    @property
    def noun(self) -> str:
        """What messages call each of those processes."""
        return "node" if self.role == "node" else "rank"

    @property
    def all_ranks_local(self) -> bool:
        """Whether it is certain that every rank runs on this node."""
        return self.world_size is not None and self.world_size in (1, self.local_world_size)

    def put(self, field: str, value: int | str, source: str) -> None:
        setattr(self, field, value)
        self.sources[field] = source

    def fill(self, field: str, value: int | str | None, source: str) -> None:
        if value is not None and getattr(self, field) is None:
            self.put(field, value, source)

    def fill_from(self, other: Claim, *fields: str) -> None:
        for field in fields:
            self.fill(field, getattr(other, field), other.sources.get(field, ""))

    def forget(self, *fields: str) -> None:
        for field in fields:
            setattr(self, field, None)
            self.sources.pop(field, None)

    def cite(self, field: str) -> str:
        source = self.sources[field]
        if source in self.environ:
            return shown(source, self.environ[source])
        return f"{field}={getattr(self, field)} (from {source})"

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

    def require(self, **fields: str) -> None:
        """Read each field from its variable, or from the first of several that is set."""
        for field, variables in fields.items():
            self._read(field, self._first_set(field, variables) or variables.split()[0])

    def take(self, **fields: str) -> None:
        """As `require`, but a field whose variables are all unset stays as it is."""
        for field, variables in fields.items():
            if variable := self._first_set(field, variables):
                self._read(field, variable)

    def _first_set(self, field: str, variables: str) -> str:
        for variable in variables.split():
            if variable in self.environ and (self.environ[variable] or field not in _TEXTS):
                return variable
        return ""

    def _read(self, field: str, variable: str) -> None:
        text = self.need(variable)
        if field in ("job_id", "secret"):
            setattr(self, field, text)
        elif field == "own_name":
            self.node_key = self.own_name = text
        elif field == "hosts":
            self.put_hosts(text.split(), variable)
        elif field == "master_addr":
            self.put_address(hostlist.without_port(text), variable)
        elif field == "master_port":
            self.put(field, self.number(variable, 1, 65535), variable)
        elif field == "per_node":  # a platform's count of GPUs; a node without any runs one rank
            self.per_node = self.number(variable, high=MAX_RANKS_PER_NODE) or None
        else:
            self.put(field, self.number(variable, low=1 if field in _COUNTS else 0), variable)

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
            why = self.row.why_no_address.format(hostname=self.hostname)
            raise RankbindError(
                f"MASTER_ADDR is not set, and {self.launcher} {why}",
                f"set MASTER_ADDR to the host of {self.role} 0, or pass --master-addr",
            )

    def _contradiction(self, *fields: str) -> RankbindError:
        return RankbindError(
            f"{' and '.join(map(self.cite, fields))} contradict each other",
            "correct them, or unset them if they are left over from another job",
        )

    def check(self) -> None:
        known = {field: getattr(self, field) for field in self.sources}
        for index, count in _LESS_THAN:
            if index in known and count in known and known[index] >= known[count]:
                raise self._contradiction(index, count)
        for part, whole in _AT_MOST:
            if part in known and whole in known and known[part] > known[whole]:
                raise self._contradiction(part, whole)
        if self.num_nodes and not self.fits_on(self.num_nodes) and self.local_world_size:
            raise self._contradiction("world_size", "local_world_size", "num_nodes")

    def fits_on(self, nodes: int) -> bool:
        """Whether the ranks can be spread over that many nodes at all."""
        if self.world_size is None:
            return True
        elsewhere = self.world_size - (self.local_world_size or 1)
        if nodes == 1:
            return elsewhere == 0 or self.local_world_size is None
        return elsewhere >= nodes - 1

    def deduce(self) -> None:
        """Fill in what must be true whatever the layout."""
        if self.role != "node":
            if self.all_ranks_local:
                self.fill("num_nodes", 1, "all ranks being local")
            if self.num_nodes == 1:
                self.fill("local_rank", self.rank, "there being one node")
                self.fill("local_world_size", self.world_size, "there being one node")
            if self.rank == 0:
                self.fill("node_rank", 0, "being rank 0")
        if self.num_nodes == 1:
            self.fill("node_rank", 0, "there being one node")

    def job(self) -> Job:
        values = {field: getattr(self, field) for field in VALUES}
        return Job(self.role, self.launcher, sources=dict(self.sources), **values)


def two_agents(evidence: str) -> RankbindError:
    return RankbindError(
        f"{evidence}, but it starts a node's ranks itself: two agents of one job on one host "
        "would start every rank twice",
        "launch one per node "
        "(srun --ntasks-per-node=1, mpirun --map-by ppr:1:node, mpiexec -ppn 1)",
    )
