"""What the hook writes down about its process, about once a second: the heartbeat.

Each fact is declared here, in `facts_pace.py` or in `facts_loader.py`, and nowhere else. A probe
assigns it to its field of `Rank.facts`.
"""

from __future__ import annotations

from .facts_loader import Loader
from .facts_pace import Pace
from .frames import Frame
from .growth import Growth
from .hints import TYPE_CHECKING, Record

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
    stack: tuple[Frame, ...] = ()


class RawThread(Record):
    name: str
    is_daemon: bool
    stack: tuple[Frame, ...]
    native_id: int = 0
    innermost: tuple[Frame, ...] = ()  # its frame, which `stack` may leave out


class Exit(Record):
    """The last call of `sys.exit` or a function like it. The script may have caught it."""

    status: int
    at: float
    stack: tuple[Frame, ...]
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


REQUEUE_VARIABLE = "_RANKBIND_REQUEUE"  # set in the ranks of a job that runs under --requeue
# The parent creates this file beside a process's heartbeat when it tells the script to save.
UNFINISHED_SUFFIX = ".unfinished"
UNFINISHED_STATUS = 143  # as the time limit's SIGTERM would leave it

# What a script has loaded, wherever it came from.
MODEL_STATE, OPTIMIZER_STATE, FROM_STREAM = "model", "optimizer", "stream"
WEIGHTS = (".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".distcp", ".pth.tar", ".h5", ".msgpack")


class Handler(Record):
    """A signal's handler in Python."""

    signal: int
    functions: tuple[str, ...]  # qualified names; Lightning chains several for one signal


class ReadFile(Record):
    path: str
    modified: float  # seconds since 1970


class Files(Record):
    """What tells whether a rank can save, and whether it has resumed."""

    # Under --requeue.
    handlers: tuple[Handler, ...] = ()
    frameworks: tuple[str, ...] = ()  # those of the imported packages that know how to save
    saves_on_exception: bool = False  # a callback of Lightning's Trainer acts on an exception

    # After a requeue or a restart. Otherwise `read` is None.
    started: float = 0.0  # the process, in seconds since 1970
    read: tuple[ReadFile, ...] | None = None  # the newest from before `started`, and weights
    loaded: tuple[str, ...] = ()


ANOMALY_DETECTION, TRACEMALLOC = "anomaly detection", "tracemalloc"
# Variables that matter once the rank has started its accelerator.
DEVICE_VARIABLES = (
    "CUDA_LAUNCH_BLOCKING",
    "HIP_LAUNCH_BLOCKING",
    "AMD_SERIALIZE_KERNEL",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
    "TORCH_CUDA_SANITIZER",
    "TORCH_NCCL_NAN_CHECK",
    "NCCL_DEBUG",
    "NCCL_DEBUG_SUBSYS",
)
DISTRIBUTED_DEBUG = "TORCH_DISTRIBUTED_DEBUG"


class Setting(Record):
    name: str
    value: str
    share: float  # of the recent time in which it was on
    site: Frame | None = None  # the user's line that set it, if any did


class TorchState(Record):
    settings: tuple[Setting, ...] = ()
    device_memory: Growth = Growth()  # that tensors hold at the end of a step
    peak_memory: int = 0  # bytes of host memory, once the script has ended


class Setup(Record):
    """What a rank runs with, for comparing two jobs and for advice on what to request."""

    python: str = ""
    torch: str = ""
    cuda: str = ""  # the version of CUDA or HIP that torch was built with
    nccl: str = ""
    driver: str = ""
    gpu: str = ""  # the model
    gpus_held: int = 0  # by the job on this node, as far as this rank can tell
    # A short id for each GPU on which the rank has had a context; None if that cannot be seen.
    gpus_used: tuple[str, ...] | None = None
    # Only rank 0 sends these two, without secrets.
    arguments: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()  # as NAME=value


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
    stack: tuple[Frame, ...] = ()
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
