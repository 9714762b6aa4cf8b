"""Inside a DataLoader's worker: how long its batches take, and on which line it is.

One sleeping thread, which takes no signal, samples the main thread's stack. So the worker is
sent no signal, and its handlers, its signal mask and its system calls stay as they are.
"""

from __future__ import annotations

import fcntl
import os
import sys
from _thread import get_ident
from time import monotonic, sleep, thread_time

from . import frames
from .budget import GOLDEN_RATIO
from .facts_loader import SLOT_SIZE, SLOTS, Line, WorkerReport
from .frames import Frame, Place, as_frame
from .hints import Any, Sequence
from .patching import wrap
from .rank import start_thread
from .store import as_line, identity, open_high, start_time

_FETCHER = "/utils/data/_utils/fetch.py"
_REMEMBERED_SAMPLES = 200
_KEPT_LINES = 3
_FIRST_SAMPLES = 100  # come quickly, so that a short-lived worker has lines too
_HALF_LIFE = 300.0  # seconds of loading, after which the sums are halved


def _fetchers() -> tuple[Any, Any]:
    module = sys.modules["torch.utils.data._utils.fetch"]
    return module._MapDatasetFetcher, module._IterableDatasetFetcher


def _is_collating(stack: Sequence[Place]) -> bool:
    """A fetcher calls its collate_fn on its last line."""
    lines = [line for file, line, name in stack if file.endswith(_FETCHER) and name == "fetch"]
    for kind in _fetchers() if lines else ():
        code = getattr(kind.fetch, "__wrapped__", kind.fetch).__code__
        if lines[-1] == max(line or 0 for _, line in sys.modules["dis"].findlinestarts(code)):
            return True
    return False


def _telling_function(stack: Sequence[Place]) -> Frame | None:
    """The public function through which the library's innermost file was entered."""
    public = [p for p in stack if "-packages/" in p[0] and p[2][:1].isalpha()]
    in_file = [p for p in public if p[0] == public[0][0] and "wrap" not in p[2]]
    return as_frame((in_file[-1][0], 0, in_file[-1][2])) if in_file else None


class Lines:
    """Counts the places at which batches are made. A rank does so too, while it is in a loader."""

    def __init__(self) -> None:
        self._counts: dict[tuple[Frame | None, Frame | None, bool], float] = {}
        self.samples = 0

    def count(self, stack: Sequence[Place]) -> None:
        """`stack` ends where torch's loader begins, so it leaves out the training loop."""
        own = [p for p in frames.own_frames(stack) if frames.distance(p[0]) != frames.FOREIGN]
        library = None if own else _telling_function(stack)
        key = as_frame(own[0]) if own else None, library, _is_collating(stack)
        self._counts[key] = self._counts.get(key, 0.0) + 1
        self.samples += 1
        if sum(self._counts.values()) > _REMEMBERED_SAMPLES:
            self._counts = {key: n / 2 for key, n in self._counts.items() if n >= 1}

    def commonest(self) -> tuple[Line, ...]:
        counts = sorted(self._counts.items(), key=lambda item: -item[1])
        return tuple(Line(*key, n) for key, n in counts[:_KEPT_LINES])


def _take_slot(descriptor: int) -> int:
    """Lock a slot in the workers' shared file until this worker ends, and return its offset."""
    # Starting from the pid leaves the reports of the last epoch's workers in place.
    for number in range(os.getpid(), os.getpid() + SLOTS):
        offset = number % SLOTS * SLOT_SIZE
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
            return offset
        except OSError:
            pass
    os.close(descriptor)
    raise OSError("every slot is taken")


class Worker:
    def __init__(self, path: str) -> None:
        """Call it from the worker's main loop."""
        self._descriptor = open_high(path, os.O_CREAT)
        self._identity, self._offset = identity(self._descriptor), _take_slot(self._descriptor)
        self._main, self._pid, self._start = get_ident(), os.getpid(), start_time()
        # A forked worker's stack goes on into the training loop, as that was at the fork.
        self._loop = frames.of_thread(self._main)[0][::2]  # file and function
        self._busy_since: float | None = None
        self._setting_up_since: float | None = monotonic()
        self._first_batch = self._batches = self._seconds = self._cpu = self._loading = 0.0
        self._lines = Lines()

    def start(self) -> None:
        for kind in _fetchers():
            wrap(kind, "fetch", self._begin_batch, self._end_batch)
        self._write([])
        start_thread(self._run)

    def _begin_batch(self, *_: object) -> float | None:
        if self._busy_since is not None or get_ident() != self._main:
            return None  # the dataset iterates a loader of its own
        self._busy_since, self._setting_up_since = monotonic(), None
        return thread_time()

    def _end_batch(self, cpu_before: float, has_returned: bool) -> None:
        now = monotonic()
        seconds, self._busy_since = now - (self._busy_since or now), None
        if not has_returned:
            self._write([])  # a stream has ended, and so will the worker
            return
        self._loading += seconds
        self._cpu += thread_time() - cpu_before
        if self._first_batch:
            self._batches += 1
            self._seconds += seconds
        else:
            self._first_batch = seconds
        if self._batches < 2:  # the worker may end before its thread wakes
            self._write([])
        if self._loading > _HALF_LIFE:
            self._batches, self._seconds = self._batches / 2, self._seconds / 2
            self._loading, self._cpu = self._loading / 2, self._cpu / 2

    def _run(self) -> None:
        phase = self._pid * GOLDEN_RATIO
        try:
            while True:
                phase = (phase + GOLDEN_RATIO) % 1  # even samples would alias with the batches
                sleep((0.1 if self._lines.samples < _FIRST_SAMPLES else 0.33) * (0.5 + phase))
                stack = frames.of_thread(self._main)
                depth = next((n for n, p in enumerate(stack) if p[::2] == self._loop), None)
                if depth is None and len(stack) < 100:  # else the stack is only cut short
                    return
                stack = stack[:depth]
                # Between batches the loop waits in a queue for its next indices.
                if not stack or stack[-1][0].endswith("/multiprocessing/queues.py"):
                    stack = []
                else:
                    self._lines.count(stack)
                self._write(stack)
        except Exception:
            pass  # the worker goes on unwatched

    def _write(self, stack: list[Place]) -> None:
        report = WorkerReport(
            self._pid,
            self._start,
            monotonic(),
            self._busy_since or (self._setting_up_since if stack else None),
            frames.as_frames(frames.shorten(stack)),
            self._first_batch,
            self._batches,
            self._seconds,
            self._cpu / (self._loading or 1),
            self._lines.commonest(),
        )
        line = as_line(report)
        if len(line) <= SLOT_SIZE and identity(self._descriptor) == self._identity:
            os.pwrite(self._descriptor, line, self._offset)
