"""Where the time of the thread that trains goes, step by step.

Without an accelerator, timers give the loader's share and the waits. With one, the host only
queues work, so its time is lost only while the device has nothing queued. Samples tell when that
is, and `device_clock.py` measures the waits. Samples also give the lines, in both cases.
"""

from __future__ import annotations

import sys
from time import clock_gettime, perf_counter

from . import budget, frames
from .facts_pace import COMPILING, DRAINING, GC, HIDDEN, LOADER, OWN, WAITED, CallTime, Pace
from .frames import Place
from .hints import Any, Callable, Sequence
from .line_log import SECOND_LOOK, Sample, Where, locate
from .step_log import OPTIMIZER, StepLog
from .timers import Timers

_COMPILERS = (
    "/_dynamo/convert_frame.py", "/_dynamo/symbolic_convert.py", "/_dynamo/output_graph.py",
    "/_inductor/compile_fx.py", "/_inductor/graph.py", "/jax/_src/compiler.py",
    "/triton/compiler/compiler.py",
)  # fmt: skip
_NOTABLE_DELAY = 0.0003  # a shorter wait for the GIL is the usual traffic between torch's calls
_SHORTEST_INTERVAL, _AFTER_ERROR = 0.0005, 1.0
_NOTABLE_GC = 0.02
_KEPT_CALLS = 4
_RUSAGE_THREAD, _RUSAGE_LONGS, _VOLUNTARY_SWITCHES = 1, 18, 16


class Timing(Timers):
    """Adds what the hook's own thread does: it takes the samples, and sums everything up."""

    def __init__(self, collector_seconds: Callable[[], float]) -> None:
        super().__init__(collector_seconds)
        self._sampled = Sample(self._born, 0.0, None, -1.0, 0.0)
        self._schedule = budget.Schedule(self._born)
        self._wakes_at = self._born + 0.1
        self._sleeps, self._slept = Sleeps(), 0
        self._busy_for = self._booked_gc = 0.0

    @property
    def interval(self) -> float:
        """Seconds until `sample` is to be called again. Read just before the thread sleeps."""
        self._slept = self._sleeps.count()
        return max(self._wakes_at - perf_counter(), _SHORTEST_INTERVAL)

    def sample(self, stack: Sequence[Place]) -> None:
        """Book the time for which this sample stands to what the thread and the device do now."""
        at = perf_counter()
        delay, self._wakes_at = at - self._wakes_at, at + _AFTER_ERROR
        if self._sleeps.count() - self._slept < 2:  # it has not slept a second time, for the GIL
            delay = 0.0
        is_idle, inside = self.device and self.device.is_idle(), self.inside
        if is_idle is not None:
            self.has_device = True
            budget.note_device(is_idle)
        log, last = self._log, self._sampled
        overdue = self._schedule.take(at - sys.getswitchinterval())
        seconds = overdue + self._schedule.take(at)
        if self.thread != self._main:
            stack = frames.of_thread(self.thread) or stack
        # An exception may have ended the backward pass, and its callbacks with it.
        if self._waits_in_backward and not any("backward" in place[2] for place in stack):
            self._span = None  # this thread must record no event
            self._leave_backward()
        where, is_compiling = locate(stack), _is_compiling(stack)
        is_users = where and frames.distance(where[0][0]) == frames.OWN
        if is_compiling and last.where and len(stack) > 100 and not is_users:
            where = last.where  # the compiler's stack is so deep that its callers are cut off
        steps = log.latest["steps"] if log else -1.0
        now = self._sampled = Sample(at, self._cpu_seconds(), where, steps, delay)
        if self._source < OPTIMIZER:
            self._note_start(stack, is_compiling, seconds)
        in_gc = self._collector_seconds() - self._booked_gc if seconds else 0.0
        self._booked_gc += in_gc
        looks_again = False
        if log and last.steps >= 0:
            self._catch_up(log, last.steps)
            if self.has_device:
                self._read_device(log, seconds, delay if is_idle is False else 0.0)
                self._note_draining(is_idle, last, now)
            kind = now.kind = COMPILING if is_compiling else inside or OWN
            if where:
                self._lines.observe(where, last, now)
                if seconds and (is_idle if self.has_device else kind != WAITED):
                    # A thread that holds the GIL makes each sample wait for 5 ms. So the first 5 ms
                    # of such a stretch are never seen, while the samples of its last 5 ms all come
                    # at its end. Those samples are therefore booked to its beginning.
                    first = self._lines.gil_taken_at.get(where) if delay > _NOTABLE_DELAY else None
                    here = overdue if first else seconds
                    if here:
                        self._book(log, kind, where, here, in_gc)
                        looks_again = self._lines.visit(where, stack, self.thread, self.has_device)
                    if first and seconds > here:
                        self._book(log, *first, seconds - here, 0.0)
                elif seconds and kind == OWN:
                    self._lines.add(HIDDEN, where, seconds)
        self._wakes_at = self._schedule.due
        if looks_again:
            pause = _SHORTEST_INTERVAL if now.was_forced else SECOND_LOOK
            self._wakes_at = min(self._wakes_at, at + pause)

    def note_cost(self, seconds: float) -> None:
        """The CPU time that the last sample has taken."""
        stepped = self._sampled.at - self._born - self._start.seconds
        self._schedule.adapt(seconds, stepped if self._log else None)

    def _cpu_seconds(self) -> float:
        try:
            return clock_gettime(self._cpu_clock)
        except OSError:  # the thread has ended
            return 0.0

    def _note_start(self, stack: Sequence[Place], is_compiling: bool, elapsed: float) -> None:
        if is_compiling:
            self._setting_up["compiling"] += elapsed
        elif any(place[2] == "init_process_group" for place in stack):
            self._setting_up["rendezvous"] += elapsed
        elif any(place[2] == "_find_and_load" for place in stack):
            self._setting_up["imports"] += elapsed

    def _catch_up(self, log: StepLog, sampled_steps: float) -> None:
        if log.latest["steps"] != sampled_steps:
            self._lines.end_step(had_pause=log.last_pause == sampled_steps)
            if borders := log.end_period():
                self._lines.end_period(borders)

    def _read_device(self, log: StepLog, elapsed: float, kept_away: float) -> None:
        # The start lasts until the device has ended the first step, which may take much longer.
        if self._first_step_ended and self.device.has_reached(self._first_step_ended) is False:
            log.begin_later(self._sampled.at)
            self._start = self._start._replace(seconds=round(self._sampled.at - self._born, 3))
        else:
            self._first_step_ended = None
        for measured in self.clock.read(elapsed, log.usual, self._span, kept_away):
            for site, seconds in measured.waits.items():
                self._call(site)[0] += seconds * measured.scale
            waited = sum(measured.waits.values())
            log.sums["waited"] += waited * measured.scale
            if measured.duration:
                log.measure(measured.duration, waited, measured.weight, self.may_pause)

    def _book(self, log: StepLog, kind: str, where: Where, elapsed: float, in_gc: float) -> None:
        sums, in_gc = log.sums, min(in_gc, elapsed)
        if kind == COMPILING:
            sums[COMPILING] += elapsed - in_gc
        if self.has_device:
            sums["idle"] += elapsed
            sums["gc"] += in_gc
            if kind == LOADER:
                sums[LOADER] += elapsed - in_gc
        if in_gc > _NOTABLE_GC and kind != COMPILING:  # it has held the GIL until just now
            self._lines.add(GC, where, in_gc)
            elapsed -= in_gc
        self._lines.add(kind, where, elapsed)

    def _note_draining(self, is_idle: bool | None, last: Sample, now: Sample) -> None:
        """A line that the host leaves just as the device runs out of work has waited for it."""
        if is_idle and self._busy_for and last.where and last.where != now.where:
            self._lines.add(DRAINING, last.where, self._busy_for)
        stays = is_idle is False and now.where == last.where
        self._busy_for = self._busy_for + now.at - last.at if stays else 0.0

    def pace(self) -> Pace | None:
        log = self._log
        if log is None or not log.has_steps():
            return None
        if self._sampled.steps >= 0:
            self._catch_up(log, self._sampled.steps)
            self._sampled.steps = log.latest["steps"]
        return Pace(
            tuple(log.windows()),
            self._lines.recent(),
            self.has_device,
            tuple(self._lines.totals()),
            self._greatest_calls(),
            tuple(log.periods()),
            round(log.median(), 6),
            round(perf_counter() - log.latest["seconds"], 3),
            self._start,
            self.has_captured_calls,
            self.sees_calls,
        )

    def _greatest_calls(self) -> tuple[CallTime, ...]:
        """Sites that differ only in the way to the user's line are added up."""
        places: dict[tuple[Place | None, str], list[float]] = {}
        for site, sums in list(self._calls.items()):
            if site in self.sites:
                kind, stack = self.sites[site]
                stack = self._backward_lines.get(site) or stack
                known = places.setdefault((next(iter(frames.own_frames(stack)), None), kind), [])
                known[:] = [a + b for a, b in zip(known or [0.0] * 3, sums)]  # noqa: B905 (3.8)
        return tuple(
            CallTime(place and frames.as_frame(place), kind, round(sums[0], 4), sums[1], sums[2])
            for (place, kind), sums in sorted(places.items(), key=lambda item: -item[1][0])
        )[:_KEPT_CALLS]


class Sleeps:
    """How often this thread has slept. That tells a wait for the GIL from a wait for a CPU."""

    def __init__(self) -> None:
        self._getrusage: Any = None
        self._usage: Any = None

    def count(self) -> int:
        """0 until the script has imported ctypes. Importing `resource` might hide a user's file."""
        if self._usage is None:
            ctypes = sys.modules.get("ctypes")
            if sys.platform != "linux" or not ctypes or not hasattr(ctypes, "pythonapi"):
                return 0
            self._getrusage = ctypes.PyDLL(None).getrusage
            self._usage = (ctypes.c_long * _RUSAGE_LONGS)()
        self._getrusage(_RUSAGE_THREAD, self._usage)
        return int(self._usage[_VOLUNTARY_SWITCHES])


def _is_compiling(stack: Sequence[Place]) -> bool:
    functions = [place[2] for place in stack if place[0].endswith(_COMPILERS)]
    return bool(functions) and functions[-1] != "<module>"  # which only imports the compiler
