"""The messages between the leader and the other parents."""

from __future__ import annotations

from ...base.hints import Record
from ..evidence import Evidence

# From the leader.
HELLO = "hello"  # names the leader's `host` and the `ranks` that would be lost with it
ASK = "ask"  # send evidence, in the given `depth`
STOP = "stop"  # stop all but `ranks`, which are exiting by themselves
SAVE = "save"  # signal each script that has a handler, after `seconds`
WATCH_FILES = "watch-files"  # report what the ranks write; for `seconds`, ignore short gaps in it
FINISH = "finish"  # end the scripts as soon as they write no file
AFTER_SAVE = "after-save"  # run the command of --after-save
START = "start"  # start the next attempt, with `port` as its MASTER_PORT
END = "end"  # exit with `status`, or with the parent's own if that is None

# How much evidence is asked for. A thorough answer has the recent calls, and fetched stacks.
BRIEF, THOROUGH = "brief", "thorough"


class Order(Record):
    kind: str
    attempt: int = 0
    host: str = ""
    ranks: tuple[int, ...] = ()
    is_backup: bool = False  # this parent reports for the job if the leader is lost
    depth: str = ""
    port: int = 0
    status: int | None = None
    seconds: float = 0.0


class Status(Record):
    """A parent's whole state. It is sent to the leader when it changes, and in answer to ASK."""

    host: str = ""
    attempt: int = 0
    ranks: tuple[int, ...] = ()
    has_failed: bool = False  # a rank has exited non-zero or raised an uncaught exception
    is_stalled: bool = False  # a rank has waited, or been still, for --stall
    is_done: bool = False  # nothing of the attempt is left here
    status: int = 0  # of the first child to fail
    signal: int | None = None  # one that the parent has got from the scheduler or the user
    signal_ago: float = 0.0
    is_notice: bool = False  # the signal only warned of the end, as Slurm's --signal does
    has_killed: bool = False  # the parent has killed ranks that would not stop, and said so
    port: int = 0  # reserved for a next attempt
    # Under --requeue.
    can_save: bool = False  # a script here handles a signal to save
    was_told: bool = False  # it has had that signal, from us or from Slurm
    may_have_saved: bool = False  # and may exit for it, so status 0 need not mean finished
    writes: str | None = None  # after WATCH_FILES: a file that is being written, or empty
    after_save: str | None = None  # once that command has ended: what went wrong, or empty
    # In an answer.
    answers: str = ""  # the depth that was asked for
    evidence: tuple[Evidence, ...] | None = None  # with an answer, and once it is done
