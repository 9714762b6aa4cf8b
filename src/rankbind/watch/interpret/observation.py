"""All that the collector has found out about one watched process, before anything is made of it."""

from __future__ import annotations

from ...base.hints import Record
from ..evidence import Frame, Group, Resources, Thread
from ..hook.facts import Beat


class Quiet(Record):
    """For how many seconds each of the kernel's counters has shown nothing."""

    cpu: float = 0.0  # of the process and all below it
    transfers: float = 0.0  # the bytes that they read and write
    main_thread: float = 0.0  # its wake-ups
    children: float = 0.0  # their wake-ups
    threads: tuple[float, ...] = ()  # the wake-ups of each of `Beat.threads`


class Source(Record):
    """What the script's source says about the main thread's line."""

    calls: tuple[str, ...] = ()  # the functions that it calls; those in C have no frame
    condition: str = ""  # under which it runs
    loops: bool = False  # `Beat.span` lies in a loop that neither its data nor a clock will end


class Observation(Record):
    beat: Beat
    now: float
    stack: tuple[Frame, ...]  # the main thread's, whole
    is_fetched: bool = False  # by py-spy, as the heartbeat has ceased
    is_incomplete: bool = False  # py-spy has yet to answer
    unheard: float = 0.0  # seconds without a heartbeat
    has_hook: bool = True  # else it has become another program
    is_traced: bool = False  # a debugger has stopped it
    crash_dump: str = ""  # as faulthandler has written it
    last_output: str = ""  # that C code has printed on the stderr of a process with a device
    quiet: Quiet = Quiet()
    source: Source = Source()
    resources: Resources = Resources()

    # Only from a thorough look.
    groups: dict[int, Group] | None = None  # by the log's ring; that of the last call comes last
    progress: int = 0  # as of that call, which may be later than the heartbeat
    worker_stack: tuple[Frame, ...] = ()  # of the loader worker that it waits for
    stopped_workers: tuple[int, ...] = ()
    children: tuple[Thread, ...] = ()
