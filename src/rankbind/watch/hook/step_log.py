"""Sums over a rank's steps, in bounded memory: for recent windows, and for the run's periods."""

from __future__ import annotations

from .facts_pace import Period, Window

# What may end a step. Of those that occur in the script, the last in this list is used.
COLLECTIVE, REPLAY, BATCH, OPTIMIZER = range(4)

_WINDOWS = (2, 4, 8, 16, 32, 64, *(256 * 4**power for power in range(8)))  # seconds
_MAX_MARKS = 100
_MAX_PERIODS = 16
_KEPT_DURATIONS = 256
_USUAL_OF = 9  # steps
_WARM_UP = 3  # the first steps compile, and fill caches
_SHORTEST_PAUSE = 0.05
SHORTEST_STRETCH = 0.005  # seconds; shorter steps are summed up together, to keep the cost low
_MANY_CALLS = 200
_NOTABLE_GC = 0.05  # of a step


def is_quick(calls: float, seconds: float) -> bool:
    """Whether so many steps or batches have come so quickly that each should only be counted."""
    return calls >= _MANY_CALLS and seconds < calls * SHORTEST_STRETCH


class StepLog:
    """The thread that trains calls `count` and `close`. The hook's thread reads."""

    def __init__(self, now: float) -> None:
        self.sums = dict.fromkeys(Window._fields, 0.0)
        self.sums["seconds"] = now
        self.latest = dict(self.sums)  # the sums at the end of the last step
        self.usual = self.longest_usual = float("inf")
        self.last_pause = -1.0  # the number of steps that had been made before it
        self._marks = [self.latest]  # earlier sums, the older the sparser
        self._borders = [self.latest]  # the sums where one period ends and the next begins
        self._period = 1.0
        self._recent: list[float] = []
        self._durations: list[float] = []  # of every `_stride`th measured step
        self._measured, self._stride = 0, 1
        self._last_work = self._last_wait = self._last_batches = 0.0
        self._was_long = False

    def begin_later(self, now: float) -> None:
        self._marks = [{**self._marks[0], "seconds": now}]
        self._borders = self._marks[:]

    def has_steps(self) -> bool:
        return self.sums["steps"] > 0 and self.sums["seconds"] >= self._marks[0]["seconds"]

    def count(self, now: float, steps: int = 1) -> bool:
        """End that many steps. Returns whether `close` is due."""
        self.sums["seconds"] = now
        self.sums["steps"] += steps
        return now - self.latest["seconds"] >= SHORTEST_STRETCH

    def close(self, has_device: bool, may_pause: bool) -> None:
        """Sum up the steps since the last call, which is a single one unless they are very short.

        `may_pause` is false where steps are parts of the real ones, and so unequal.
        """
        sums, before = self.sums, self.latest
        duration, wait = sums["seconds"] - before["seconds"], sums["waited"] - before["waited"]
        collected, compiled = sums["gc"] - before["gc"], sums["compiling"] - before["compiling"]
        batches = sums["batches"] - before["batches"]
        sums["gc_steps"] += collected > _NOTABLE_GC * duration
        sums["compiling_steps"] += compiled > 0
        # One sample of an idle device may stand for many short steps, and is booked to the last.
        own = min(sums["idle"] - before["idle"], duration) if has_device else duration - wait
        own -= sums["loader"] - before["loader"] + collected + compiled
        # Several long steps in a row are a new pace. One with many more batches has evaluated.
        is_pause = own > self.longest_usual and not self._was_long
        if is_pause and may_pause and batches <= 2 * self._last_batches + 1:
            sums["paused"] += own if has_device else own - self.usual
            sums["pauses"] += 1
            self.last_pause = before["steps"]
        if not has_device:  # a device's steps are measured later, when it has run them
            self.measure(duration, wait, 1.0, may_pause, sums["steps"] - before["steps"])
        self._last_batches = batches
        self.latest = dict(sums)

    def measure(
        self, duration: float, wait: float, weight: float, may_pause: bool = True, steps: float = 1
    ) -> None:
        """Count a stretch of `steps` steps, which stands for `weight` such stretches."""
        sums, work = self.sums, duration - wait
        is_long = may_pause and duration > self.longest_usual
        if len(self._recent) >= _WARM_UP and (self._was_long or not is_long):
            sums["steady"] += weight * duration
            sums["steady_waited"] += weight * wait
            sums["steady_steps"] += weight * steps
            sums["measured_steps"] += 1
            # Where the late rank changes, a step with more work has less waiting.
            sums["noise"] += weight * max(0.0, (self._last_work - work) * (wait - self._last_wait))
            self._last_work, self._last_wait = work, wait
        self._was_long = is_long
        self._recent = [*self._recent[1 - _USUAL_OF :], duration]
        if len(self._recent) >= _WARM_UP:
            self.usual = sorted(self._recent)[len(self._recent) // 2]
            self.longest_usual = max(3 * self.usual, self.usual + _SHORTEST_PAUSE)
        before, self._measured = self._measured, self._measured + int(steps)
        kept = self._measured // self._stride - before // self._stride
        self._durations += [duration / steps] * kept
        if len(self._durations) >= _KEPT_DURATIONS:
            # Multiples of 3 and not of 2, since much happens in every second or tenth step.
            self._durations, self._stride = self._durations[2::3], 3 * self._stride

    def median(self) -> float:
        durations = sorted(self._durations)
        return durations[len(durations) // 2] if durations else 0.0

    def windows(self) -> list[Window]:
        """The sums over the last few seconds, over ever longer times, and since the first step."""
        latest = {**self.latest, "seconds": self.sums["seconds"], "steps": self.sums["steps"]}
        self._mark(latest)
        starts, marks = [], self._marks[::-1]
        for length in _WINDOWS:
            marks = [mark for mark in marks if latest["seconds"] - mark["seconds"] >= length]
            if len(marks) < 2:
                break
            starts.append(marks[0])
        return [
            Window(*[round(latest[name] - start[name], 5) for name in Window._fields])
            for start in (*starts, self._marks[0])
        ]

    def _mark(self, latest: dict[str, float]) -> None:
        marks, now = self._marks, latest["seconds"]
        if latest["steps"] > marks[-1]["steps"]:
            marks.append(latest)
        if len(marks) > _MAX_MARKS:
            times = [mark["seconds"] for mark in marks]
            # Drop the mark whose neighbours are closest together for their age.
            gaps = [(times[n + 2] - times[n]) / (now - times[n]) for n in range(len(marks) - 2)]
            del marks[1 + gaps.index(min(gaps))]

    def end_period(self) -> list[float]:
        """If a period is over, returns the steps that had been made at each border."""
        latest = self.latest
        if latest["seconds"] - self._borders[-1]["seconds"] < self._period:
            return []
        self._borders.append(latest)
        if len(self._borders) > _MAX_PERIODS:
            self._borders = self._borders[::2]
            lasted = self._borders[-1]["seconds"] - self._borders[0]["seconds"]
            self._period = lasted / (len(self._borders) - 1)
        return [border["steps"] for border in self._borders]

    def periods(self) -> list[Period]:
        found = []
        for number, end in enumerate(self._borders[1:]):
            seconds, steps, steady, steady_steps, paused = (
                end[name] - self._borders[number][name]
                for name in ("seconds", "steps", "steady", "steady_steps", "paused")
            )
            usual = steady / steady_steps if steady_steps > 0.5 else 0.0
            found.append(Period(round(seconds, 3), steps, round(usual, 6), round(paused, 3)))
        return found
