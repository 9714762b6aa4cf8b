"""Every option, once: its flag, its RANKBIND_* variable, its grammar and its help."""

from __future__ import annotations

from . import cpulist, hostlist
from .errors import RankbindError, UsageError
from .records import TYPE_CHECKING, Record
from .text import closest, shown, whole_number

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping

MAX_RANKS_PER_NODE = 4096
MAX_RANKS = 16_000_000


class Options(Record):
    per_node: int | str | None = None
    bind: str = "auto"
    policy: str = "exclusive"
    reserve: frozenset[int] = frozenset()
    memory: str | None = None
    threads: int | str | None = None
    device: str | None = None
    devices_per_rank: int | None = None
    isolate_device: bool = False
    strict: bool = False
    meet: str = "auto"
    timeout: float = 600.0
    port_range: range = range(20000, 30000)
    interface: str | None = None
    host_suffix: str = ""
    token: str = ""
    launcher: str | None = None
    nnodes: int | None = None
    node_rank: int | None = None
    master_addr: str | None = None
    master_port: int | None = None
    json: bool = False
    shell: bool = False
    machine: str | None = None
    ranks: int | None = None
    allowed: frozenset[int] | None = None
    inherited: tuple[frozenset[int], ...] | None = None
    dialect: str | None = None
    svg: str | None = None
    hosts: str | None = None
    hostfile: str | None = None
    via: str | None = None
    dry_run: bool = False
    collective: bool = False
    interval: float = 0.5
    runs: int = 5
    metric: str | None = None
    # Which flag or variable gave each value above: (field, source) pairs.
    sources: tuple[tuple[str, str], ...] = ()

    def source(self, field: str) -> str:
        return dict(self.sources).get(field, "default")


class Option(Record):
    name: str
    value: str  # how help shows the value; empty for a switch
    parse: Callable[[str], object]
    help: str
    choices: tuple[str, ...] = ()

    @property
    def field(self) -> str:
        return "dialect" if self.name == "as" else self.name.replace("-", "_")

    @property
    def variable(self) -> str:
        return "RANKBIND_" + self.name.upper().replace("-", "_")


def _expected(what: str) -> RankbindError:
    return RankbindError(f"expected {what}")


def _number(low: int, high: int, *words: str) -> Callable[[str], int | str]:
    def parse(text: str) -> int | str:
        if text.strip().lower() in words:
            return text.strip().lower()
        number = whole_number(text)
        if number is None or not low <= number <= high:
            raise _expected(" or ".join([f"a number from {low} to {high}", *words]))
        return number

    return parse


def _choice(name: str, choices: str, help: str, **aliases: str) -> Option:
    words = tuple(choices.split())

    def parse(text: str) -> str:
        word = text.strip().lower()
        word = aliases.get(word, word)
        if word not in words:
            near = closest(word, words)
            raise _expected(
                f"one of {', '.join(words)}" + (f" (did you mean {near}?)" * bool(near))
            )
        return word

    return Option(name, "|".join(words), parse, help, words)


def _truth(text: str) -> bool:
    word = text.strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise _expected("1 or 0")
    return word in ("1", "true", "yes", "on")


def _switch(name: str, help: str) -> Option:
    return Option(name, "", _truth, help)


def _seconds(text: str) -> float:
    digits = text.strip().rstrip("smh")
    try:
        value = float(digits) * {"": 1, "s": 1, "m": 60, "h": 3600}[text.strip()[len(digits) :]]
    except (ValueError, KeyError):
        value = 0.0
    if not 0 < value <= 1e7:
        raise _expected("a time such as 90, 90s or 10m")
    return value


def _ports(text: str) -> range:
    first, dash, last = text.partition("-")
    low, high = whole_number(first), whole_number(last if dash else first)
    if low is None or high is None or not 0 < low <= high <= 65535:
        raise _expected("ports such as 20000-29999")
    return range(low, high + 1)


def _cpus(text: str) -> frozenset[int]:
    if cpus := cpulist.parse_typed(text):
        return cpus
    raise _expected("at least one CPU")


def _masks(text: str) -> tuple[frozenset[int], ...]:
    if text.count(":") >= MAX_RANKS_PER_NODE:
        raise _expected(f"at most {MAX_RANKS_PER_NODE} masks")
    return tuple(map(_cpus, text.split(":")))


def parse_host(text: str) -> str:
    host = text.strip().removeprefix("[").removesuffix("]")
    if not hostlist.is_host_name(host) or host.count(":") == 1:
        raise _expected("a host name or an IP address, without a port")
    return host


def _suffix(text: str) -> str:
    if not hostlist.is_host_name("host" + text) or ":" in text:
        raise _expected("the end of a host name, such as -ib or .hsn.example.org")
    return text


# fmt: off
_ALL = (
    Option("per-node", "N|gpu|numa", _number(1, MAX_RANKS_PER_NODE, "gpu", "numa"),
           "start this many ranks on each node, or one per GPU or NUMA node", ("gpu", "numa")),
    _choice("bind", "auto force off",
            "auto keeps a good or deliberate binding; force plans over the whole cpuset; "
            "off only sets identity"),
    _choice("policy", "exclusive numa socket core-complex spread",
            "how much a rank gets around its device", node="numa"),
    Option("reserve", "CPUS", cpulist.parse_typed, "CPUs that no rank gets"),
    _choice("memory", "preferred bind interleave first-touch",
            "memory policy for the rank's NUMA nodes (default: first-touch)"),
    Option("threads", "N|cores", _number(1, cpulist.MAX_CPUS, "cores"),
           "set OMP_NUM_THREADS (default: the rank's cores in CPU jobs, if unset)", ("cores",)),
    _choice("device", "auto cpu nvidia amd intel gaudi", "the kind of device to train on"),
    Option("devices-per-rank", "N", _number(1, 1024), "devices that each rank drives"),
    _switch("isolate-device", "hide the other ranks' devices from each rank"),
    _switch("strict", "fail if a binding fails, instead of warning"),
    _choice("meet", "auto off", "off binds without waiting for other ranks", on="auto"),
    Option("timeout", "TIME", _seconds, "how long to wait for the other ranks (default: 10m)"),
    Option("port-range", "LOW-HIGH", _ports, "where to pick the port (default: 20000-29999)"),
    Option("interface", "NAME", str.strip, "the fast network's interface, such as ib0"),
    Option("host-suffix", "TEXT", _suffix, "turns a host's name into its fast network's name"),
    Option("token", "TEXT", str, "a secret that all ranks share; prefer the variable"),
    Option("launcher", "NAME|none", lambda text: text.strip().lower(),
           "believe this launcher only, instead of detecting one"),
    Option("nnodes", "N", _number(1, hostlist.MAX_HOSTS), "the job's node count"),
    Option("node-rank", "N", _number(0, hostlist.MAX_HOSTS), "this node's number, from 0"),
    Option("master-addr", "HOST", parse_host, "the host of rank 0"),
    Option("master-port", "PORT", _number(1, 65535), "the port on that host"),
    _switch("json", "print JSON"),
    _switch("shell", "print export commands for a POSIX shell"),
    Option("machine", "PATH", str, "a snapshot, an hwloc XML file or a copy of /sys and /proc"),
    Option("ranks", "N", _number(1, MAX_RANKS_PER_NODE), "ranks (default: one per device)"),
    Option("allowed", "CPUS", _cpus, "the CPUs that the job may use"),
    Option("inherited", "CPUS:CPUS:...", _masks, "each rank's mask as a launcher left it"),
    _choice("as", "srun openmpi hydra intel pals numactl", "print that launcher's own flags"),
    Option("svg", "FILE", str, "draw the node into this file"),
    Option("hosts", "A,B", str, "the hosts to run on; ranges and host:slots work"),
    Option("hostfile", "FILE", str, "a file of hosts to run on"),
    Option("via", "ENGINE", str, "srun, openmpi, mpich, intel, or the path of an mpirun",
           ("srun", "openmpi", "mpich", "intel")),
    _switch("dry-run", "print the command instead of running it"),
    _switch("collective", "also run a real all-reduce with torch"),
    Option("interval", "TIME", _seconds, "how long to sample (default: 0.5s)"),
    Option("runs", "N", _number(2, 1000), "pairs of runs (default: 5)"),
    Option("metric", "REGEX", str, "compare the last number that this matches, not wall time"),
)
# fmt: on
OPTIONS = {option.name: option for option in _ALL}

PLANNING = ("bind", "policy", "reserve", "threads", "device", "devices-per-rank")
APPLYING = ("memory", "isolate-device", "strict")
MEETING = ("meet", "timeout", "port-range", "interface", "host-suffix", "token")
IDENTITY = ("launcher", "nnodes", "node-rank", "master-addr", "master-port")
INIT = (*PLANNING, *APPLYING, *MEETING, *IDENTITY)
RUN = ("per-node", *INIT)

# Variables that we write; they are no misspelt options.
_EXPORTED = ("RANKBIND_DEVICE_INDEX", "RANKBIND_NICS", "RANKBIND_PLACED", "RANKBIND_LAUNCHED")
_MEANS_UNSET = {"device": "auto", "memory": "first-touch"}


def read(names: Iterable[str], environ: Mapping[str, str], flags: Mapping[str, str]) -> Options:
    """Flag beats variable beats default. An empty variable is unset."""
    values = {}
    sources = []
    for option in map(OPTIONS.__getitem__, names):
        if option.name in flags:
            source, text = f"--{option.name}", flags[option.name]
        elif text := environ.get(option.variable, ""):
            source = option.variable
        else:
            continue
        try:
            value = option.parse(text)
        except RankbindError as error:
            raise UsageError(f"{shown(source, text)}: {error.message}", error.fix) from None
        values[option.field] = None if value == _MEANS_UNSET.get(option.name) else value
        sources.append((option.field, source))
    return Options(sources=tuple(sources))._replace(**values)  # type: ignore[arg-type]


def unknown_variables(environ: Mapping[str, str]) -> dict[str, str | None]:
    """Each RANKBIND_* variable that means nothing, with the one that was probably meant."""
    known = [option.variable for option in _ALL]
    ours = [name for name in environ if name[:9].upper() == "RANKBIND_"]
    return {
        name: closest(name.upper(), known)
        for name in ours
        if name not in known and name not in _EXPORTED
    }
