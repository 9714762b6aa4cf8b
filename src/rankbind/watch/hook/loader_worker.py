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
from .facts_loader import SLOT_SIZE, SLOTS, WorkerReport
from .frames import Place
from .loader_lines import Lines
from .patching import wrap
from .rank import start_thread
from .schedule import GOLDEN_RATIO
from .store import as_line, identity, open_high, start_time

_FIRST_SAMPLES = 100  # come quickly, so that a short-lived worker has lines too
_HALF_LIFE = 300.0  # seconds of loading, after which the sums are halved


class _Slot:
    """A part of the file that a rank's workers share. The kernel frees it when its worker ends."""

    def __init__(self, path: str) -> None:
        self._descriptor = open_high(path, os.O_CREAT)
        self._identity = identity(self._descriptor)
        # Starting from the pid leaves the reports of the last epoch's workers in place.
        for number in range(os.getpid(), os.getpid() + SLOTS):
            self._offset = number % SLOTS * SLOT_SIZE
            try:
                fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, self._offset)
                return
            except OSError:
                pass
        os.close(self._descriptor)
        raise OSError("every slot is taken")

    def write(self, report: WorkerReport) -> None:
        line = as_line(report)
        if len(line) <= SLOT_SIZE and identity(self._descriptor) == self._identity:
            os.pwrite(self._descriptor, line, self._offset)


class Worker:
    def __init__(self, path: str) -> None:
        """Call it from the worker's main loop."""
        self._slot = _Slot(path)
        self._main, self._pid, self._start = get_ident(), os.getpid(), start_time()
        # A forked worker's stack goes on into the training loop, as that was at the fork.
        self._loop = frames.of_thread(self._main)[0][::2]  # file and function
        self._busy_since: float | None = None
        self._setting_up_since: float | None = monotonic()
        self._first_batch = self._batches = self._seconds = self._cpu = self._loading = 0.0
        self._lines = Lines()

    def start(self) -> None:
        fetchers = sys.modules["torch.utils.data._utils.fetch"]
        for kind in (fetchers._MapDatasetFetcher, fetchers._IterableDatasetFetcher):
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
        self._slot.write(report)
