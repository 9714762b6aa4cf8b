"""Every option, once: its flag, its RANKBIND_* variable, its grammar and its help."""

from __future__ import annotations

from .base import cpulist, hostlist, values
from .base.errors import RankbindError, UsageError
from .base.hints import Callable, Iterable, Mapping, Record
from .base.options import MAX_RANKS_PER_NODE, Options
from .base.text import closest, shown
from .launchers import rows
from .machine import vendors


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


def _choice(name: str, choices: str, help: str, **aliases: str) -> Option:
    words = tuple(choices.split())
    return Option(name, "|".join(words), values.choice(words, aliases), help, words)


def _switch(name: str, help: str) -> Option:
    return Option(name, "", values.truth, help)


_MAKERS = [row for row in vendors.VENDORS if row.pci_id]
# fmt: off
_ALL = (
    Option("per-node", "N|auto|gpu|numa",
           values.number(1, MAX_RANKS_PER_NODE, "auto", "gpu", "numa", "cpu"),
           "start this many ranks on each node, or one per GPU or NUMA node; auto is one per GPU, "
           "or else per CPU", ("auto", "gpu", "numa")),
    _switch("agent", "the command starts this node's ranks itself, though it does not show it"),
    Option("python", "PATH", str, "the interpreter for a .py command, -m and check --collective"),
    _switch("module", "run the command as a Python module; also -m"),
    Option("role", "NAME", str, "what ranks get as ROLE_NAME"),
    _switch("no-python", "run the command as it is, even if it ends in .py"),
    _choice("bind", "auto force off",
            "auto keeps a good or deliberate binding; force plans over the whole cpuset; "
            "off only sets identity", none="off"),
    _choice("policy", "exclusive numa socket core-complex spread",
            "how much a rank gets around its device", node="numa"),
    Option("reserve", "CPUS", cpulist.parse_typed, "CPUs that no rank gets"),
    _choice("memory", "preferred bind interleave first-touch",
            "memory policy for the rank's NUMA nodes (default: first-touch)"),
    Option("threads", "N|cores", values.number(1, cpulist.MAX_CPUS, "cores"),
           "set OMP_NUM_THREADS (default: the rank's cores in CPU jobs, if unset)", ("cores",)),
    _choice("device", " ".join(["auto cpu", vendors.ANY, *(row.name for row in _MAKERS)]),
            "the kind of device to train on",
            **{alias: row.name for row in _MAKERS for alias in row.aliases}),
    Option("device-numa", "LIST", values.numa_list,
           "the NUMA node of each device, in the runtime's order, where rankbind cannot tell"),
    Option("devices-per-rank", "N", values.number(1, 1024), "devices that each rank drives"),
    _switch("isolate-device", "hide the other ranks' devices from each rank"),
    _switch("virtual-local-rank", "isolate each rank's device, and give every rank LOCAL_RANK=0"),
    _switch("strict", "fail if a binding fails, instead of warning"),
    _choice("meet", "auto off", "off binds without waiting for other ranks", on="auto"),
    Option("timeout", "TIME", values.seconds,
           "how long to wait for the other ranks (default: 10m)"),
    Option("port-range", "LOW-HIGH", values.ports, "where to pick the port (default: 20000-29999)"),
    Option("interface", "NAME", str.strip, "the fast network's interface, such as ib0"),
    Option("host-suffix", "TEXT", values.host_suffix,
           "turns a host's name into its fast network's name"),
    Option("token", "TEXT", str, "a secret that all ranks share; prefer the variable"),
    Option("launcher", "NAME|none", values.word,
           "believe this launcher only, instead of detecting one"),
    Option("nnodes", "N", values.number(1, hostlist.MAX_HOSTS), "the job's node count"),
    Option("node-rank", "N", values.number(0, hostlist.MAX_HOSTS), "this node's number, from 0"),
    Option("master-addr", "HOST", values.host, "the host of rank 0"),
    Option("master-port", "PORT", values.number(1, 65535), "the port on that host"),
    _switch("standalone", "this host is the whole job, whatever started it"),
    Option("rdzv-endpoint", "HOST[:PORT]", values.endpoint,
           "where the nodes meet; without --node-rank they number themselves there"),
    Option("rdzv-id", "TEXT", str, "a name that keeps this job apart from others"),
    Option("log-dir", "FOLDER", str,
           "where the ranks' log files go; %j, %A, %a and %x as in Slurm"),
    Option("redirects", "STREAMS", values.streams,
           "send 1 (stdout), 2 (stderr) or 3 (both) to log files; by local rank: 0:1,1:3"),
    Option("tee", "STREAMS", values.streams, "as --redirects, and to the console too"),
    Option("local-ranks-filter", "LIST", values.local_ranks,
           "only these local ranks reach the console"),
    Option("show-ranks", "LIST", values.ranks, "only these global ranks reach the console"),
    Option("log-line-prefix-template", "TEXT", str,
           "what console lines begin with: ${rank}, ${local_rank}, ${role_name}, ${hostname}"),
    Option("shutdown-timeout", "TIME", values.seconds_or_zero,
           "how long ranks have to save before they are killed (default: 30s)"),
    Option("max-restarts", "N", values.number(0, 1_000_000),
           "after a failure, start all ranks again, up to N times"),
    _switch("watch", "name the rank, host and line when the job dies or stalls"),
    Option("stall", "TIME", values.seconds,
           "say who is being waited for after this long (default: 60s)"),
    Option("hang-timeout", "TIME", values.seconds,
           "end the attempt after a stall this long, with status 124"),
    Option("report", "FILE", str,
           "keep the job's record there, as JSON; %j, %A, %a and %x as in Slurm"),
    Option("notify", "COMMAND", str,
           "run this for each verdict and at the end, with the job's record on its stdin"),
    Option("requeue", "N", values.number(0, 1_000_000),
           "under Slurm: let the ranks save before the time limit, and requeue, up to N times"),
    Option("save-before", "TIME", values.seconds,
           "how long before the limit (default: 5m, and at most half of it)"),
    Option("save-signal", "NAME", values.signal,
           "what the ranks get then (default: USR1 if they handle it, else TERM)",
           ("USR1", "USR2", "TERM")),
    Option("after-save", "COMMAND", str,
           "run this on each node when its ranks have ended, before the requeue"),
    _switch("compare", "show what differs between two jobs"),
    _switch("json", "print JSON"),
    _switch("shell", "print export commands for a POSIX shell"),
    Option("machine", "PATH", str, "a snapshot, an hwloc XML file or a copy of /sys and /proc"),
    Option("ranks", "N", values.number(1, MAX_RANKS_PER_NODE), "ranks (default: one per device)"),
    Option("allowed", "CPUS", values.cpus, "the CPUs that the job may use"),
    Option("inherited", "CPUS:CPUS:...", values.masks, "each rank's mask as a launcher left it"),
    _choice("as", "slurm openmpi mpich intel-mpi pals numactl", "print that launcher's own flags",
            **{alias: row.name for row in rows.LAUNCHERS for alias in row.aliases.split()}),
    Option("svg", "FILE", str, "draw a picture into this file"),
    Option("hosts", "A,B", str, "the hosts to run on; ranges and host:slots work"),
    Option("hostfile", "FILE", str, "a file of hosts to run on"),
    Option("via", "ENGINE", str,
           "slurm, openmpi, mpich, intel-mpi, pals, flux, or an mpirun's path",
           ("slurm", "openmpi", "mpich", "intel-mpi", "pals", "flux")),
    Option("engine-args", "FLAGS", str, "flags for srun or mpirun, such as '--label'"),
    Option("spare-nodes", "N", values.number(0, hostlist.MAX_HOSTS),
           "leave N hosts idle, to take the place of a bad one at a restart"),
    _switch("dry-run", "print the command instead of running it"),
    _switch("collective", "also run a real all-reduce with torch"),
    Option("interval", "TIME", values.seconds, "how long to sample (default: 0.5s)"),
    Option("job", "ID|A,B|all", str.strip,
           "a whole Slurm job, from the login node; for several, one row each"),
    Option("user", "NAME", str.strip, "another user's ranks; for root"),
    Option("runs", "N", values.number(2, 1000), "pairs of runs (default: 5)"),
    Option("metric", "REGEX", str, "compare the last number that this matches, not wall time"),
)
# fmt: on
OPTIONS = {option.name: option for option in _ALL}

PLANNING = ("bind", "policy", "reserve", "threads", "device", "devices-per-rank", "device-numa")
APPLYING = ("memory", "isolate-device", "virtual-local-rank", "strict")
MEETING = ("meet", "timeout", "port-range", "interface", "host-suffix", "token")
IDENTITY = ("launcher", "nnodes", "node-rank", "master-addr", "master-port")
RENDEZVOUS = ("standalone", "rdzv-endpoint", "rdzv-id")
STARTING = ("per-node", "agent", "python", "module", "no-python", "role")
LOGGING = (
    "log-dir",
    "redirects",
    "tee",
    "local-ranks-filter",
    "show-ranks",
    "log-line-prefix-template",
)
WATCHING = ("watch", "stall", "hang-timeout", "report", "notify")
REQUEUING = ("requeue", "save-before", "save-signal", "after-save")
SUPERVISING = (*LOGGING, "shutdown-timeout", "max-restarts", *WATCHING, *REQUEUING)
INIT = (*PLANNING, *APPLYING, *MEETING, *IDENTITY)
RUN = (*STARTING, *INIT, *RENDEZVOUS, *SUPERVISING)

# Variables that we write; they are no misspelt options.
_EXPORTED = ("DEVICE_INDEX", "NICS", "RUN_ID", "ATTEMPT", "PLACED", "LAUNCHED", "STEP")
_MEANS_UNSET = {"device": "auto", "memory": "first-touch"}


def read(names: Iterable[str], environ: Mapping[str, str], flags: Mapping[str, str]) -> Options:
    """Flag beats variable beats default. An empty variable is unset."""
    chosen = {}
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
        chosen[option.field] = None if value == _MEANS_UNSET.get(option.name) else value
        sources.append((option.field, source))
    for _, source in sources:
        if source.startswith(("--save-", "--after-save")) and not chosen.get("requeue"):
            raise UsageError(f"{source} has no effect without --requeue", "add --requeue N")
    if any(map(chosen.get, ("stall", "hang_timeout", "report", "notify", "requeue"))):
        chosen.setdefault("watch", True)
    return Options(sources=tuple(sources))._replace(**chosen)  # type: ignore[arg-type]


def unknown_variables(environ: Mapping[str, str]) -> dict[str, str | None]:
    """Each RANKBIND_* variable that means nothing, with the one that was probably meant."""
    known = [option.variable for option in _ALL]
    ours = [name for name in environ if name[:9].upper() == "RANKBIND_"]
    return {
        name: closest(name.upper(), known)
        for name in ours
        if name not in known and name.removeprefix("RANKBIND_") not in _EXPORTED
    }
