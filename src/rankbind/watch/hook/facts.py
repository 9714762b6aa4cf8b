"""What the hook writes down about its process, about once a second: the heartbeat.

Each fact is declared here, or in one of the `facts_*.py` files, and nowhere else. A probe assigns
it to its field of `Rank.facts`.
"""

from __future__ import annotations

from .facts_files import Files
from .facts_loader import Loader
from .facts_pace import Pace
from .facts_settings import TorchState
from .facts_setup import Setup
from .frames import Frame
from .records import Record

TYPE_CHECKING = False

if TYPE_CHECKING:
    from dataclasses import dataclass
else:

    def dataclass(kind):
        """A rank must not import `dataclasses`. This has what `base/codec.py` needs of a record."""
        kind._fields = fields = tuple(kind.__annotations__)
        kind._field_defaults = {name: vars(kind)[name] for name in fields if name in vars(kind)}

        def initialise(self, *values, **named):
            vars(self).update(zip(fields, values), **named)  # noqa: B905 (Python 3.8)

        kind.__init__ = initialise
        return kind


class RawError(Record):
    kind: str
    message: str
    stack: str


class RawThread(Record):
    name: str
    is_daemon: bool
    stack: str
    native_id: int = 0
    innermost: str = ""  # its frame, which `stack` may leave out


class Exit(Record):
    """The last call of `sys.exit` or a function like it. The script may have caught it."""

    status: int
    at: float
    stack: str
    error: tuple[RawError, ...]  # that the script was handling
    is_late: bool  # an exit handler made the call


class Entry(Record):
    """A group's newest unfinished collective, from torch's flight recorder."""

    group: str
    members: tuple[tuple[int, int, int], ...]
    number: int
    kind: str
    size: int


class Device(Record):
    ordinal: int  # its index, as torch counts
    name: str
    address: str  # on the PCI bus; empty if torch does not tell


class Queue(Record):
    """What is queued on the device. It is looked at only while the host makes no progress."""

    is_idle: bool
    # For each ring of the call log, how many of its calls the device has not reached yet.
    unreached: tuple[tuple[int, int], ...] | None = None  # None where calls are not logged


class Span(Record):
    """The innermost function of the user's that the main thread has not left without progress."""

    frame: Frame  # with the first line on which it was seen
    last_line: int


@dataclass
class Beat:
    """Times are on the host's monotonic clock. Durations are in seconds, up to `at`."""

    pid: int  # as the process sees it, which may be in a container
    start: str
    at: float
    born: float = 0.0
    parent: str = ""  # the name of its nearest watched ancestor
    thread: int = 0  # the id of the hook's own
    rank: int | None = None  # RANK and WORLD_SIZE when it started
    size: int | None = None
    libraries: tuple[str, ...] = ()
    imported_at: float = 0.0

    # Its script.
    stack: str = ""
    threads: tuple[RawThread, ...] = ()
    held: tuple[RawError, ...] = ()  # an exception that it is handling
    error: tuple[RawError, ...] = ()  # an uncaught exception
    exit: Exit | None = None
    dead_thread: str = ""
    thread_error: tuple[RawError, ...] = ()
    began: bool = False
    ended: float | None = None
    exiting: bool = False  # the exit handlers have run too, and this is the last heartbeat

    # Its process groups.
    asked_world: int | None = None
    group_rank: int | None = None
    world: int | None = None
    backend: str = ""
    setting_up: bool = False  # it is in init_process_group
    closing: bool = False  # it is in destroy_process_group
    closed: bool = False
    hooks_calls: bool = False  # a call would be logged
    logs_calls: bool = False  # calls have been logged, and still are
    too_many_groups: bool = False
    too_many_calls: bool = False  # so the log has stopped, to keep within the hook's budget
    issuing: bool = False  # it is inside a collective's call
    graphs: bool = False  # it has captured collectives in a graph
    recorders: tuple[str, ...] = ()  # the backends that torch's flight recorder has seen
    recorded: int = 0  # the recorder's count of calls, where they are not logged
    unfinished: int = 0  # collectives, by the recorder; sends and receives make it inexact
    entries: tuple[Entry, ...] = ()
    last_wait: float = 0.0  # the longest recent time with an unfinished collective and no progress

    # Its device.
    device: Device | None = None
    queue: Queue | None = None
    device_error: tuple[RawError, ...] = ()

    # Its time.
    progress: int = 0  # grows with each collective, send, receive, batch and step
    idle: float = 0.0  # without progress
    unmoved: float = 0.0  # on the same line of the user's code
    resting: float = 0.0  # on that line, and without using a CPU
    blocked: float = 0.0  # inside one call into C
    span: Span | None = None
    inside: str = ""  # the loader, or a wait for a collective

    pace: Pace | None = None
    loader: Loader | None = None
    torch_state: TorchState | None = None
    setup: Setup | None = None
    files: Files | None = None

    @property
    def name(self) -> str:
        return f"{self.pid}-{self.start}"
