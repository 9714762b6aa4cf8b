"""Whether a process that makes no progress is busy or still, by the kernel's counters."""

from __future__ import annotations

import os
import time

from ...base import files, procfs
from ...base.records import Record
from . import tasks

_SHORTEST_LOOK = 0.45
_LONGEST_LOOK = 5.0  # a longer gap means that we were suspended, or did not need to look
# Idle threads of torch, NCCL and loggers stay below these.
_BUSY_CPUS = 0.08
_BUSY_BYTES = 4000  # a second


class _Counters(Record):
    at: float
    cpu: float  # of the process and all below it
    moved: int  # the bytes that they have read and written
    main_moved: int
    main_woke: int
    children_woke: int
    wants_cpu: bool


def _bytes(task: int | str) -> int:
    table = files.table(files.read(f"/proc/{task}/io"))
    return int(table.get("rchar", 0)) + int(table.get("wchar", 0))


def _wakings(pid: int) -> int:
    table = files.table(files.read(f"/proc/{pid}/task/{pid}/status"))
    return int(table.get("voluntary_ctxt_switches", 0))


def _read(pid: int, hooks_thread: int | None) -> _Counters:
    below = tasks.descendants(pid)
    # The last two fields count children that have ended, such as a compiler's.
    ticks = sum(int(field) for member in (pid, *below) for field in procfs.stat(member)[11:15])
    our_bytes = _bytes(f"{pid}/task/{hooks_thread}") if hooks_thread else 0
    return _Counters(
        at=time.monotonic(),
        cpu=ticks / os.sysconf("SC_CLK_TCK"),
        moved=sum(map(_bytes, (pid, *below))) - our_bytes,
        main_moved=_bytes(f"{pid}/task/{pid}"),
        main_woke=_wakings(pid),
        children_woke=sum(map(_wakings, below)),
        wants_cpu=tasks.letter(pid) == "R",
    )


class Activity:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._last: _Counters | None = None
        self._quiet: float | None = None  # seconds; infinite if it was never seen busy

    def quiet_for(self, hooks_thread: int | None, by_waking: bool, by_children: bool) -> float:
        """Look again, and return for how long it has not been seen busy.

        A thread that wakes now and then may only be polling. `by_waking` and `by_children` say
        that here it is work: of its main thread, and of the programs that it waits for.
        """
        before = self._last
        if before and time.monotonic() - before.at < _SHORTEST_LOOK:
            return self._quiet or 0.0
        now = self._last = _read(self._pid, hooks_thread)
        if before is None or now.at - before.at > _LONGEST_LOOK:
            self._quiet = None
            return 0.0
        seconds = now.at - before.at
        is_busy = (
            now.cpu - before.cpu > _BUSY_CPUS * seconds
            or (now.wants_cpu and before.wants_cpu and now.main_woke == before.main_woke)
            or now.moved - before.moved > _BUSY_BYTES * seconds
            or now.main_moved != before.main_moved
            or (by_waking and now.main_woke != before.main_woke)
            or (by_children and now.children_woke != before.children_woke)
        )
        so_far = float("inf") if self._quiet is None else self._quiet
        self._quiet = 0.0 if is_busy else so_far + seconds
        return self._quiet
