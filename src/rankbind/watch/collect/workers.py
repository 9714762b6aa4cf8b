"""A rank's loader workers: the line at which one is stuck, and what they do while it waits.

Each worker writes its own report (see `hook/loader_worker.py`), so nothing here waits for one.
"""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Sequence

from ...base import codec, procfs
from ...base.errors import RankbindError
from ..evidence import Frame, WorkerUse
from ..hook.facts_loader import SLOT_SIZE, SLOTS, Line, LoaderUse, WorkerReport
from . import beat, spy, tasks

_SILENT = 1.0  # seconds without a report, which is due twice a second
_SAMPLED_AT_ONCE = 8
_REMEMBERED_SAMPLES = 400
_KEPT_LINES = 3
_OWN_THREADS = 3  # a worker's main thread, that of its queue, and the hook's
_FILE_LOCKS = ("locks_", "flock_", "fcntl_setlk")


def is_loading(stack: Sequence[Frame]) -> bool:
    """Whether a worker's whole stack shows it making a batch, and not waiting for an index."""
    return any(frame.file.endswith("/data/_utils/fetch.py") for frame in stack)


def _state(pid: int) -> str:
    """What a worker's main thread waits for, by the kernel: "lock", "disk" or "other"."""
    function = procfs.sleeps_in(pid)
    # In a worker with threads of its own, a futex is more likely a wait for one of them.
    is_semaphore = "futex" in function and len(procfs.threads(pid)) <= _OWN_THREADS
    if is_semaphore or function.startswith(_FILE_LOCKS):
        return "lock"
    return "disk" if procfs.state(pid) == "D" else "other"


def _computing_threads(pid: int) -> int:
    """Those that have had a notable part of the CPU time that the busiest has."""
    ran = [procfs.schedule(f"{pid}/task/{thread}")[0] for thread in procfs.threads(pid)[:256]]
    return sum(seconds > max(ran) / 4 for seconds in ran)


class _Samples:
    """What the kernel has shown of one loader's workers."""

    def __init__(self) -> None:
        self.states: Counter[str] = Counter()
        self.queued = 0.0
        self.threads = 1

    def take(self, pids: Sequence[int]) -> None:
        self.states.update(map(_state, pids))
        if self.states.total() > _REMEMBERED_SAMPLES:
            self.states = Counter({state: n // 2 for state, n in self.states.items()})
        ran, queued = map(sum, zip(*map(procfs.schedule, pids), strict=True))
        if ran:
            self.queued = queued / (ran + queued)
            if len(procfs.threads(pids[0])) > _OWN_THREADS:
                self.threads = _computing_threads(pids[0])


class Workers:
    def __init__(self, path: str, pid: int) -> None:
        self._path, self._pid = path, pid
        self._slots: dict[int, tuple[bytes, WorkerReport]] = {}
        self._samples: dict[int, _Samples] = defaultdict(_Samples)  # by loader
        self._fetches: dict[tuple[int, float], spy.Fetch] = {}
        self._ended: set[str] = set()
        self._pids: dict[str, int] = {}  # of the living ones, by name

    def _reports(self) -> dict[str, WorkerReport]:
        """By name, including those of workers that have ended. The newest comes last."""
        data = beat.read_part(self._path, 0, SLOTS * SLOT_SIZE)
        for offset in range(0, len(data), SLOT_SIZE):
            line = data[offset : max(offset, data.find(b"\n", offset, offset + SLOT_SIZE))]
            if line and line != self._slots.get(offset, (b"",))[0]:
                try:
                    self._slots[offset] = line, codec.decode(WorkerReport, line)
                except RankbindError:
                    pass  # it is being rewritten, so the last one stands
        reports = sorted((report for _, report in self._slots.values()), key=lambda r: r.at)
        return {f"{report.pid}-{report.start}": report for report in reports}

    def living(self) -> dict[int, WorkerReport]:
        """By their pids in our own namespace."""
        reports, known = self._reports(), self._pids
        self._ended &= reports.keys()
        self._pids = {}
        for name in reports.keys() - self._ended:
            pid = known.get(name) or tasks.locate(name, self._pid)
            if pid and procfs.start_time(pid) == reports[name].start:
                self._pids[name] = pid
            else:
                self._ended.add(name)
        return {pid: reports[name] for name, pid in self._pids.items()}

    def stopped(self) -> tuple[int, ...]:
        return tuple(sorted(pid for pid in self.living() if procfs.state(pid) == "T"))

    def stuck(self) -> tuple[Frame, ...] | None:
        """The stack of the worker that has been on one batch for longest; empty if none is known.

        A worker whose C code holds the GIL cannot report. py-spy is then asked in the background,
        and the result is None until it has answered.
        """
        now = time.monotonic()
        living = {p: r for p, r in self.living().items() if procfs.state(p) not in ("T", "")}
        silent = [(pid, report.at) for pid, report in living.items() if now - report.at > _SILENT]
        self._fetches = {key: self._fetches.get(key) or spy.Fetch(key[0]) for key in silent[:2]}
        if not spy.are_done(self._fetches.values()):
            return None
        fetched = filter(is_loading, (fetch.stack for fetch in self._fetches.values()))
        busy = [
            (report.busy_since, report.stack)
            for report in living.values()
            if report.stack and report.busy_since and now - report.at <= _SILENT
        ]
        return next(fetched, None) or (min(busy)[1] if busy else ())

    def sample(self, use: LoaderUse) -> int:
        """Look at what that loader's workers wait for. Returns the number of samples so far."""
        living = self.living().items()
        pids = [pid for pid, r in living if r.pid in use.pids and r.busy_since is not None]
        if pids:
            self._samples[use.number].take(pids[:_SAMPLED_AT_ONCE])
        return self._samples[use.number].states.total()

    def describe(self, uses: Sequence[LoaderUse]) -> tuple[WorkerUse, ...]:
        by_pid = {report.pid: report for report in self._reports().values()}
        return tuple(
            _summarise(use.number, reports, self._samples[use.number])
            for use in uses
            if (reports := [by_pid[pid] for pid in use.pids if pid in by_pid])
        )


def _summarise(loader: int, reports: Sequence[WorkerReport], samples: _Samples) -> WorkerUse:
    lines: Counter[Line] = Counter()
    for line in (line for report in reports for line in report.lines):
        lines[line._replace(samples=0)] += round(line.samples)
    started = [report for report in reports if report.first_batch]
    loading = sum(r.first_batch + r.seconds for r in started)
    later = sum(r.batches for r in started)
    looks = max(samples.states.total(), 1)
    return WorkerUse(
        loader,
        active=sum(bool(r.first_batch or r.busy_since) for r in reports) / len(reports),
        first_batch=sum(r.first_batch for r in started) / len(started) if started else 0.0,
        later_batch=sum(r.seconds for r in started) / later if later else 0.0,
        computing=sum(r.computing * (r.first_batch + r.seconds) for r in started) / (loading or 1),
        queued=samples.queued,
        at_lock=samples.states["lock"] / looks,
        at_disk=samples.states["disk"] / looks,
        threads=samples.threads,
        lines=tuple(line._replace(samples=n) for line, n in lines.most_common(_KEPT_LINES)),
    )
