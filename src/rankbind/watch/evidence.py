"""What is known about one rank at one moment. `--watch` and `inspect` both judge by this alone."""

from __future__ import annotations

from ..base.records import Record
from ..machine.health import Health
from .hook.facts_files import Files
from .hook.facts_loader import Loader
from .hook.facts_pace import Pace
from .hook.facts_settings import TorchState
from .hook.facts_setup import Setup
from .hook.frames import Frame as Frame
from .resources import Resources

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
    """Or a child process, which a rank may wait for just the same."""

    name: str  # such as "thread reader"
    is_daemon: bool = True
    stack: tuple[Frame, ...] = ()
    error: Error | None = None  # that has ended it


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
    roots: tuple[int, ...] = ()  # in the group's own numbers, else negative; empty if none has one


class Group(Record):
    """A process group, or one direction between two of its ranks."""

    name: str
    members: tuple[tuple[int, int, int], ...]  # arguments of `range`
    calls: int  # that this rank has issued in it
    # An encoded `History`. Thousands of ranks have the same, which is then kept and read once.
    history: str = ""

    @property
    def is_channel(self) -> bool:
        return ">" in self.name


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
    is_doomed: bool = False  # an uncaught exception has ended it, so its status cannot be 0
    in_debugger: bool = False
    error: Error | None = None  # what ended the script
    held: Error | None = None  # in an `except` or `finally` block now

    # Its calls.
    is_joining: bool = False  # it is in init_process_group
    asked_world: int | None = None  # what it has passed to init_process_group
    world: int | None = None  # the size of its default process group
    closed: bool = False  # it has destroyed that group, or is doing so
    moves: int = 0  # grows with its progress
    logs_calls: bool = False  # else `groups` has only those with an unfinished call
    groups: tuple[Group, ...] = ()
    waits_at: Site | None = None  # by its stack, which may show a wait that no call explains

    # Its time, in seconds up to now.
    idle: float = 0.0  # without progress
    still: float = 0.0  # without computing, reading, writing or moving on either
    waited: float = 0.0  # for other ranks, in one wait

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
        """As it counts towards a stall. Ranks start and exit unevenly, so there it is less."""
        is_exiting = self.finished and all(thread.is_daemon for thread in self.threads)
        has_grace = self.starting or self.is_joining or is_exiting
        return max(self.waited, self.still) - (GRACE if has_grace else 0)
