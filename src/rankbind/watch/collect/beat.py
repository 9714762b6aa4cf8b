"""Reading the file that the hook keeps for a process (see `hook/store.py`)."""

from __future__ import annotations

import os
import stat

from ...base import codec
from ...base.errors import RankbindError
from ...base.records import Record
from ..hook import store
from ..hook.facts_files import Files
from ..hook.facts_loader import Loader
from ..hook.facts_pace import Pace
from ..hook.facts_settings import TorchState
from ..hook.facts_setup import Setup


class RawError(Record):
    kind: str
    message: str
    stack: str


class RawThread(Record):
    name: str
    daemon: bool
    stack: str


class Exit(Record):
    """The last call of `sys.exit` or its kin, which the script may have caught."""

    status: int
    at: float
    stack: str
    error: tuple[RawError, ...]  # that it was handling
    is_late: bool  # an exit handler made it


class Entry(Record):
    """A group's newest unfinished collective, from torch's flight recorder."""

    group: str
    members: tuple[tuple[int, int, int], ...]
    number: int
    kind: str
    size: int


class Beat(Record):
    """Times are on the host's monotonic clock, or else seconds up to `at`."""

    pid: int  # as the process sees it, which may be in a container
    start: str
    at: float
    parent: str = ""  # the name of its nearest watched ancestor
    thread: int = 0  # the hook's own
    rank: int | None = None  # RANK and WORLD_SIZE when it started
    size: int | None = None
    libraries: tuple[str, ...] = ()
    imported_at: float = 0.0

    stack: str = ""
    threads: tuple[RawThread, ...] = ()
    held: tuple[RawError, ...] = ()
    error: tuple[RawError, ...] = ()  # uncaught
    exit: Exit | None = None
    dead_thread: str = ""
    thread_error: tuple[RawError, ...] = ()
    ended: float | None = None  # when its script did
    exiting: bool = False  # the exit handlers have run too, and this is the last beat

    asked_world: int | None = None
    group_rank: int | None = None
    world: int | None = None
    backend: str = ""
    setting_up: bool = False
    closing: bool = False
    closed: bool = False
    hooks_calls: bool = False  # it would log them
    logs_calls: bool = False
    unlogged: bool = False
    issuing: bool = False
    graphs: bool = False
    recorders: tuple[str, ...] = ()
    recorded: int = 0  # the recorder's count, where the calls are not logged
    pending: bool = False
    entries: tuple[Entry, ...] = ()

    moves: int = 0
    idle: float = 0.0
    unmoved: float = 0.0
    blocked: float = 0.0
    inside: str = ""
    pace: Pace | None = None
    loader: Loader | None = None
    torch_state: TorchState | None = None
    setup: Setup | None = None
    files: Files | None = None

    @property
    def name(self) -> str:
        return f"{self.pid}-{self.start}"


def read_part(path: str, offset: int, size: int) -> bytes:
    """Root's `inspect` reads a folder that a user controls, so only a plain file is opened."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    except OSError:
        return b""
    try:
        is_plain = stat.S_ISREG(os.fstat(descriptor).st_mode)
        return os.pread(descriptor, size, offset) if is_plain else b""
    finally:
        os.close(descriptor)


def first_line(path: str) -> bytes:
    data = read_part(path, store.BEAT_AT, 1 << 14)
    if b"\n" not in data:
        data = read_part(path, store.BEAT_AT, store.TABLE_AT)
    return data.partition(b"\n")[0]


def read(path: str) -> Beat | None:
    for _ in range(3):  # it may be rewritten as we read
        try:
            beat = codec.decode(Beat, first_line(path))
        except RankbindError:
            continue
        return beat if path.endswith(f"/{beat.name}.rank") else None
    return None


def dump(path: str, skip: int = 0) -> str:
    """What faulthandler has written, after the first `skip` characters."""
    return read_part(path, store.DUMP_AT + skip, 1 << 20).decode("latin-1")
