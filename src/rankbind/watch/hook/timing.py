"""Where the main thread's time goes, step by step, in bounded memory.

Shares come from timers. A sampling thread runs only when the GIL is free, so it gives just lines.
A step ends with each batch or, in a loop without a loader, when a collective's site comes round.
"""

from __future__ import annotations

from time import perf_counter, thread_time

from . import frames
from .facts_pace import Pace, Window

TYPE_CHECKING = False

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from .frames import Place

LOADER, WAITED = "loader", "waited"
_SUMS = Window._fields
_WINDOWS = (2, 4, 8, 16, 32, 64, *(256 * 4**power for power in range(8)))  # seconds
_MAX_MARKS = 100
_USUAL_OF = 9  # steps
_SHORTEST_PAUSE = 0.05
_NOTABLE_GC = 0.05  # of a step
_REMEMBERED_SAMPLES = 120
_KEPT_LINES = 3


class Timing:
    def __init__(self, collector_seconds: Callable[[], float]) -> None:
        self._collector_seconds = collector_seconds
        self.interval = 0.1  # seconds between two calls of `sample`
        self.inside = ""  # LOADER or WAITED, while a timer runs
        self._entered = (0.0, 0.0, 0.0)
        self._sums = dict.fromkeys(_SUMS, 0.0)
        self._at_last_step: dict[str, float] | None = None
        self._marks: list[dict[str, float]] = []  # earlier sums, the older the sparser
        self._durations: list[float] = []
        self._last_work = self._last_wait = 0.0
        self._was_long = False
        self._longest_usual = float("inf")
        self._sampled_gc = 0.0
        self._lines: dict[str, dict[Place, float]] = {}

    def enter(self, kind: str) -> bool:
        """False if a timer runs already, which then keeps the time."""
        if self.inside:
            return False
        self.inside = kind
        cpu = thread_time() if kind == LOADER else 0.0
        self._entered = perf_counter(), self._collector_seconds(), cpu
        return True

    def leave(self) -> None:
        kind, self.inside = self.inside, ""
        began, collected, cpu = self._entered
        if kind:
            collected = self._collector_seconds() - collected
            self._sums[kind] += perf_counter() - began - collected
        if kind == LOADER:
            self._sums["loader_cpu"] += thread_time() - cpu - collected

    def collective_begins(self, site: int, size: int, is_async: bool) -> None:
        """Called just before a collective of `size` bytes is issued."""

    def collective_ends(self) -> None:
        """Called when the collective has been issued."""

    def add_pending(self, seconds: float, is_pending: bool) -> None:
        """A sample of an accelerator's queue, where no timer can see a wait."""
        self._sums["pending"] += seconds * is_pending

    def step(self, may_pause: bool = True) -> None:
        """Not `may_pause` where steps are only parts of the real ones, and so unequal by nature."""
        sums, before = self._sums, self._at_last_step
        sums["seconds"], sums["gc"] = perf_counter(), self._collector_seconds()
        if before:
            sums["steps"] += 1
            self._weigh(sums["seconds"] - before["seconds"], before, may_pause)
        else:
            self._marks.append(dict(sums))
        self._at_last_step = dict(sums)

    def _weigh(self, duration: float, before: dict[str, float], may_pause: bool) -> None:
        sums = self._sums
        wait = sums[WAITED] - before[WAITED]
        work = duration - wait
        usual = sorted(self._durations)[len(self._durations) // 2] if self._durations else duration
        collected = sums["gc"] - before["gc"]
        sums["gc_steps"] += collected > _NOTABLE_GC * duration
        is_long = may_pause and duration > self._longest_usual
        if is_long and not self._was_long:  # several in a row are a new pace
            own = work - (sums[LOADER] - before[LOADER]) - collected
            if own > self._longest_usual:
                sums["paused"] += own - usual
                sums["pauses"] += 1
        elif len(self._durations) > 2:  # the first steps compile, and fill caches
            sums["steady"] += duration
            sums["steady_waited"] += wait
            # Where the late rank changes, a step with more work has less waiting.
            sums["noise"] += max(0.0, (self._last_work - work) * (wait - self._last_wait))
            self._last_work, self._last_wait = work, wait
        self._was_long = is_long
        self._durations = [*self._durations[1 - _USUAL_OF :], duration]
        if len(self._durations) > 2:
            self._longest_usual = max(3 * usual, usual + _SHORTEST_PAUSE)

    def sample(self, stack: Sequence[Place]) -> None:
        """Count the user's line under what the main thread is doing."""
        collected, self._sampled_gc = self._sampled_gc, self._collector_seconds()
        own = frames.own_frames(stack)
        if not own or not self._at_last_step:
            return
        kind = self.inside or "own"
        if self._sampled_gc - collected > 0.02:  # it has kept the GIL from us until just now
            kind = "gc"
        elif kind == "own" and perf_counter() - self._at_last_step["seconds"] > self._longest_usual:
            kind = "paused"
        counts = self._lines.setdefault(kind, {})
        counts[own[0]] = counts.get(own[0], 0.0) + 1
        if sum(counts.values()) > _REMEMBERED_SAMPLES:
            self._lines[kind] = {place: n / 2 for place, n in counts.items() if n >= 1}

    def pace(self) -> Pace | None:
        windows = self._windows()
        return Pace(tuple(windows), self._commonest_lines()) if windows else None

    def _commonest_lines(self) -> dict[str, list[tuple[frames.Frame, float]]]:
        """For each kind of time its commonest lines, each with its share of the samples."""
        found: dict[str, list[tuple[frames.Frame, float]]] = {}
        for kind, counts in list(self._lines.items()):
            total = sum(counts.values())
            for place in sorted(counts, key=counts.__getitem__, reverse=True)[:_KEPT_LINES]:
                frame = frames.Frame(place[0], place[1] or 0, place[2])
                found.setdefault(kind, []).append((frame, round(counts[place] / total, 2)))
        return found

    def _windows(self) -> list[Window]:
        """The sums over the last few seconds, over ever longer times, and since the first step."""
        latest = self._at_last_step
        if not latest or not latest["steps"]:
            return []
        self._mark(latest)
        starts, marks = [], self._marks[::-1]
        for length in _WINDOWS:
            marks = [mark for mark in marks if latest["seconds"] - mark["seconds"] >= length]
            if len(marks) < 2:
                break
            starts.append(marks[0])
        return [
            Window(*[round(latest[name] - start[name], 5) for name in _SUMS])
            for start in (*starts, self._marks[0])
        ]

    def _mark(self, latest: dict[str, float]) -> None:
        marks, now = self._marks, latest["seconds"]
        if latest["steps"] > marks[-1]["steps"]:
            marks.append(latest)
        if len(marks) > _MAX_MARKS:
            times = [mark["seconds"] for mark in marks]
            del marks[
                min(
                    range(1, len(marks) - 1),
                    key=lambda n: (times[n + 1] - times[n - 1]) / (now - times[n - 1]),
                )
            ]
