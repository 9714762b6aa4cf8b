"""What tells whether a rank can save and whether it has resumed: its handlers, and its reads."""

from __future__ import annotations

from .records import Record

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
    # Under --requeue.
    handlers: tuple[Handler, ...] = ()
    frameworks: tuple[str, ...] = ()  # those of the imported packages that know how to save
    saves_on_exception: bool = False  # a callback of Lightning's Trainer acts on an exception

    # After a requeue or a restart. Otherwise `read` is None.
    started: float = 0.0  # the process, in seconds since 1970
    read: tuple[ReadFile, ...] | None = None  # the newest from before `started`, and weights
    loaded: tuple[str, ...] = ()
