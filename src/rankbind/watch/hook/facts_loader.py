"""What the hook sees of torch's DataLoader, in a rank and in its workers."""

from __future__ import annotations

from .frames import Frame
from .hints import Record

# All workers of a rank share one file, in which each locks a slot and keeps a `WorkerReport` there.
SLOTS = 128
SLOT_SIZE = 8192


class Line(Record):
    """A place at which batches are made."""

    own: Frame | None  # the user's innermost line; None if only libraries run
    library: Frame | None  # then the library's function, without a line
    is_collating: bool  # else the dataset or the sampler runs
    samples: float


class LoaderUse(Record):
    """One DataLoader that the training thread iterates. Times are seconds by the host's clock.

    Sums begin with the rank's first batch. They are halved now and then, so only their ratios
    mean anything.
    """

    number: int
    site: Frame | None = None  # the user's line that first iterated it
    workers: int = 0
    is_persistent: bool = False
    is_stream: bool = False  # its dataset is an IterableDataset
    shards: int = 0  # of that stream, if it says
    pids: tuple[int, ...] = ()  # of its latest workers, in the rank's pid namespace
    epochs: int = 0  # begun so far; never halved
    epoch_length: int = 0  # batches in the last epoch that has ended
    starts: float = 0.0  # of epochs
    batches: float = 0.0
    seconds: float = 0.0  # within its epochs
    waited: float = 0.0
    waited_at_starts: float = 0.0  # the part of that between one epoch and the next
    lines: tuple[Line, ...] = ()  # where the rank itself was while it waited


class Loader(Record):
    batches: int = 0  # that the training thread has fetched
    seconds: float = 0.0  # since the first of them, halved together with the sums of `uses`
    uses: tuple[LoaderUse, ...] = ()  # the loaders that the rank has waited for longest


class WorkerReport(Record):
    pid: int  # as the worker sees it
    start: str
    at: float  # on the host's monotonic clock
    busy_since: float | None  # when it began its present batch or its set-up; None while it idles
    stack: tuple[Frame, ...]  # shortened; empty while it idles
    first_batch: float  # seconds; 0 until it is done
    batches: float  # after the first
    seconds: float  # that those took
    computing: float  # the share of all its loading in which its main thread was on a CPU
    lines: tuple[Line, ...]
