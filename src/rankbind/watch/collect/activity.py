"""The kernel's counters of a process that makes no progress: for how long each has stood still."""

from __future__ import annotations

import time

from ...base import procfs
from ...base.hints import Record, Sequence
from ..interpret.observation import Quiet

_SHORTEST_LOOK = 0.45
_LONGEST_LOOK = 5.0  # a longer gap means that we were suspended, or did not need to look
# Idle threads of torch, NCCL and loggers stay below these.
_BUSY_CPUS = 0.08
_BUSY_BYTES = 4000  # a second
_EVER = 1e9  # seconds, for a counter that was never seen to move


class _Counters(Record):
    at: float
    cpu: float  # of the process and all below it
    moved: int  # the bytes that they have read and written
    main_moved: int
    main_woke: int
    children_woke: int
    threads_woke: dict[int, int]
    wants_cpu: bool


def _wake_ups(pid: int, thread: int | None = None) -> int:
    return int(procfs.status(f"{pid}/task/{thread or pid}").get("voluntary_ctxt_switches", 0))


def _read(pid: int, hooks_thread: int | None, threads: Sequence[int | None]) -> _Counters:
    below = procfs.below(pid)
    our_bytes = procfs.transferred(f"{pid}/task/{hooks_thread}") if hooks_thread else 0
    return _Counters(
        at=time.monotonic(),
        cpu=procfs.cpu_seconds((pid, *below)),
        moved=sum(map(procfs.transferred, (pid, *below))) - our_bytes,
        main_moved=procfs.transferred(f"{pid}/task/{pid}"),
        main_woke=_wake_ups(pid),
        children_woke=sum(map(_wake_ups, below)),
        threads_woke={thread: _wake_ups(pid, thread) for thread in threads if thread},
        wants_cpu=procfs.state(pid) == "R",
    )


class Activity:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._last: _Counters | None = None
        self._seconds: dict[object, float] = {}  # by counter; empty before the second look

    def look(self, hooks_thread: int | None = None, threads: Sequence[int | None] = ()) -> Quiet:
        before = self._last
        if before is None or time.monotonic() - before.at >= _SHORTEST_LOOK:
            now = self._last = _read(self._pid, hooks_thread, threads)
            is_recent = before and now.at - before.at <= _LONGEST_LOOK
            self._seconds = self._updated(before, now) if before and is_recent else {}
        if not self._seconds:
            return Quiet()
        by_thread = tuple(self._seconds.get(thread, _EVER) for thread in threads)
        return Quiet(*(self._seconds[name] for name in Quiet._fields[:-1]), by_thread)  # type: ignore[arg-type,call-arg]

    def _updated(self, before: _Counters, now: _Counters) -> dict[object, float]:
        seconds, main_woke = now.at - before.at, now.main_woke != before.main_woke
        has_moved: dict[object, bool] = {
            "cpu": now.cpu - before.cpu > _BUSY_CPUS * seconds
            or (now.wants_cpu and before.wants_cpu and not main_woke),
            "transfers": now.moved - before.moved > _BUSY_BYTES * seconds
            or now.main_moved != before.main_moved,
            "main_thread": main_woke,
            "children": now.children_woke != before.children_woke,
        }
        for thread, count in now.threads_woke.items():
            has_moved[thread] = count != before.threads_woke.get(thread, count)
        return {
            name: 0.0 if moved else self._seconds.get(name, _EVER) + seconds
            for name, moved in has_moved.items()
        }
