"""What is known about one rank at one moment. `--watch` and `inspect` both judge by this alone."""

from __future__ import annotations

from ..base.hints import Record
from ..machine.health import Health
from .hook.facts import Device, Files, Setup, TorchState
from .hook.facts_loader import Line, Loader
from .hook.facts_pace import Pace
from .hook.frames import Frame as Frame
from .hook.growth import Growth

# A rank's state.
RUNNING = "running"
STOPPED = "stopped"  # by SIGSTOP, or by a debugger
FROZEN = "frozen"  # alive, but its heartbeat has ceased: C code holds the GIL
ENDED = "ended"
SILENT = "silent"  # its parent did not answer in time
LOST = "lost"  # its host, or the connection to its parent, is gone

# Where its stack comes from.
HOOK, PY_SPY = "watcher", "py-spy"

# What cannot be seen of it.
NO_PYTHON = "no-python"
NO_HOOK = "no-hook"
NO_LIBRARY = "no-library"
NO_RECORDER = "no-recorder"
GRAPHS = "graphs"
TOO_MANY_GROUPS = "too-many-groups"
TOO_MANY_CALLS = "too-many-calls"

# What its device has queued. An empty text stands for nothing, or for no device.
IN_COLLECTIVE = "collective"  # it has reached one, which has not finished
WORK_QUEUED = "work"  # only the other ranks' evidence can tell whether it waits
OWN_WORK = "own"  # the judge has found that it does not wait
UNKNOWN = "unknown"  # the hook could not ask

# The condition under which a site is reached, by the script's source.
UNDER_ANY, UNDER_RANK = "if", "if rank"

GRACE = 20.0
STALE = 3.0  # seconds without a heartbeat, which is due every second


class Error(Record):
    kind: str
    message: str
    stack: tuple[Frame, ...] = ()
    in_worker: bool = False  # raised in a loader worker
    from_peer: bool = False  # only says that another rank is gone or late
    is_timeout: bool = False


class Thread(Record):
    """A thread or a child process that a rank may be waiting for."""

    name: str  # such as "thread reader"
    is_daemon: bool = True
    stack: tuple[Frame, ...] = ()
    error: Error | None = None  # the exception that has ended it


class Site(Record):
    """A place from which a collective, a send or a receive is called."""

    kind: str
    stack: tuple[Frame, ...] = ()
    dtype: str = ""
    is_handling: bool = False  # an exception was under way, as in `finally: barrier()`
    condition: str = ""
    via: str = ""  # the functions of libraries other than torch that lead there, innermost first


class History(Record):
    """A rank's last calls in one group, oldest first."""

    sites: tuple[Site, ...]
    order: tuple[int, ...]  # each call's site
    sizes: tuple[int, ...]
    roots: tuple[int, ...] = ()  # each call's `src` or `dst` in the group, or below 0; may be empty


class Group(Record):
    """A process group, or one direction between two of its ranks."""

    name: str
    members: tuple[tuple[int, int, int], ...]  # arguments of `range`
    calls: int  # that this rank has made in it; on an accelerator, that its device has reached
    # An encoded `History`. Thousands of ranks have the same, which is then kept and read once.
    history: str = ""
    queued: int = 0  # further calls that its host has issued

    @property
    def is_channel(self) -> bool:
        return ">" in self.name


class WorkerUse(Record):
    """What the recent workers of one DataLoader have done. Shares are of their time loading."""

    loader: int  # the `number` of that loader's `LoaderUse`
    active: float = 1.0  # the share of the workers that had any data to load
    first_batch: float = 0.0  # seconds that a worker took for its first batch
    later_batch: float = 0.0  # the same for each later one; 0 if no worker made a second
    computing: float = 0.0  # the share in which a worker's main thread was on a CPU
    queued: float = 0.0  # the share of the time that it wanted a CPU in which it got none
    at_lock: float = 0.0  # the share in which it waited for a lock
    at_disk: float = 0.0  # the share in which it waited for a disk or a network file system
    threads: int = 1  # that compute in one worker
    lines: tuple[Line, ...] = ()  # the commonest first


class Resources(Record):
    """What the kernel's counters say of a rank and its loader workers."""

    cpus: int = 0
    cpus_used: float = 0.0  # on average, with its workers; 0 if not known yet
    peak_memory: int = 0  # bytes, with its workers, from the kernel's high-water marks
    # Bytes that the job's cgroup on this host has held at most, cached files included.
    # 0 where the job has no cgroup of its own.
    job_peak_memory: int = 0
    memory: Growth = Growth()  # with its workers, and without cached files
    worker_memory: int = 0  # bytes by which the workers' part of that has grown
    queued: float = 0.0  # the share of time for which the main thread waited for a CPU
    quota: float = 0.0  # the cgroup's, in CPUs
    throttled: float = 0.0  # the share of the quota's periods in which it ran out
    workers: int = 0  # of the loader that has given the most batches
    worker_uses: tuple[WorkerUse, ...] = ()


class Evidence(Record):
    rank: int
    host: str

    # Its process, from the kernel.
    pid: int = 0
    state: str = RUNNING
    status: int | None = None  # negative for a signal; None if unknown
    ago: float | None = None  # seconds since it ended, or began to
    out_of_memory: bool = False
    log: str = ""  # the file with its stderr, if that does not reach the console
    stopped_workers: tuple[int, ...] = ()
    resources: Resources = Resources()
    health: Health = Health()  # of its devices and network ports

    # Its script, from the hook or py-spy.
    source: str = ""
    blind: str = ""
    size: int = 0  # of the job, as it was told
    stack: tuple[Frame, ...] = ()  # innermost first
    exact: bool = True  # else the stack is only the last one seen
    in_worker: bool = False  # the stack is that of the loader worker that it waits for
    threads: tuple[Thread, ...] = ()  # others that matter, while the main one rests
    starting: bool = False  # it is still importing
    finished: bool = False  # its script has ended, and shown no error
    has_raised: bool = False  # it has raised an uncaught exception
    is_incomplete: bool = False  # py-spy has been asked for a stack, and has yet to answer
    in_debugger: bool = False
    error: Error | None = None  # what ended the script
    held: Error | None = None  # in an `except` or `finally` block now

    # Its calls.
    is_joining: bool = False  # it is in init_process_group
    asked_world: int | None = None  # what it has passed to init_process_group
    world: int | None = None  # the size of its default process group
    closed: bool = False  # it has destroyed that group, or is doing so
    progress: int = 0  # grows with each collective, send, receive, batch and step
    logs_calls: bool = False  # else `groups` has only those with an unfinished call
    groups: tuple[Group, ...] = ()
    waits_at: Site | None = None  # by its stack, which may show a wait that no call explains
    device: Device | None = None
    queue: str = ""
    may_work: bool = False  # it seems to wait, but its device may have work of its own

    # Its time, in seconds up to now.
    idle: float = 0.0  # without progress
    still: float = 0.0  # without computing, reading, writing or moving on either
    blocked: float = 0.0  # still, or inside one call into C
    waited: float = 0.0  # for other ranks, in one wait
    last_wait: float = 0.0  # the longest recent wait, which may be over
    spun: float = 0.0  # in `loop`, without reading or writing
    loop: Frame | None = None  # a loop in the user's code that neither data nor a clock will end

    # As the hook's probes have written them.
    pace: Pace | None = None
    loader: Loader | None = None
    torch_state: TorchState | None = None
    setup: Setup | None = None
    files: Files | None = None

    @property
    def is_alive(self) -> bool:
        return self.state in (RUNNING, STOPPED, FROZEN)

    @property
    def stalled(self) -> float:
        """Seconds stalled, less 20 during start-up, the rendezvous and the exit."""
        is_exiting = self.finished and all(thread.is_daemon for thread in self.threads)
        has_grace = self.starting or self.is_joining or is_exiting
        return max(self.waited, self.still) - (GRACE if has_grace else 0)

    @property
    def without_progress(self) -> float:
        """Seconds for which the rank may have been stalled. Only all ranks' evidence can tell."""
        return max(self.stalled, self.idle if self.progress and self.ago is None else 0.0)
