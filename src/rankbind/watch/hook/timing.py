"""Where the time of the thread that trains goes, step by step.

Without an accelerator, timers give the loader's share and the waits. With one, the host only
queues work, so its time is lost only while the device has nothing queued. Samples tell when that
is, and `device_clock.py` measures the waits. Samples also give the lines, in both cases.
"""

from __future__ import annotations

import sys
from time import clock_gettime, perf_counter

from . import budget, frames
from .facts_pace import COMPILING, DRAINING, GC, HIDDEN, OWN, CallTime, Pace
from .facts_pace import LOADER as LOADER
from .facts_pace import WAITED as WAITED
from .frames import Place
from .hints import Callable, Sequence
from .line_calls import fetches_from_device, generator_of
from .line_log import Where, locate
from .schedule import Schedule, Sleeps
from .step_log import OPTIMIZER, StepLog
from .timers import Timers
from .waits import Waits

_COMPILERS = (
    "/_dynamo/convert_frame.py", "/_dynamo/symbolic_convert.py", "/_dynamo/output_graph.py",
    "/_inductor/compile_fx.py", "/_inductor/graph.py", "/jax/_src/compiler.py",
    "/triton/compiler/compiler.py",
)  # fmt: skip
_SECOND_LOOK = 0.003  # seconds after a sample, to see whether the thread computes at that line
_NOTABLE_DELAY = 0.0003  # a shorter wait for the GIL is the usual traffic between torch's calls
_SHORTEST_INTERVAL, _AFTER_ERROR = 0.0005, 1.0
_NOTABLE_GC = 0.02
_SECOND_LOOKS, _READ_CODE_AT = range(3, 28), (4, 8)  # by the number of samples at a line
_KEPT_CALLS = 4


class Timing(Timers):
    """Adds what the hook's own thread does: it takes the samples, and sums everything up."""

    def __init__(self, collector_seconds: Callable[[], float]) -> None:
        super().__init__(collector_seconds)
        self._sampled = _Sample(self._born, 0.0, None, -1.0, 0.0)
        self.waits = Waits(self)
        self.collective_begins, self.collective_ends = self.waits.begins, self.waits.ends
        self._schedule = Schedule(self._born)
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
        if self._sleeps.count() - self._slept < 2:  # once for its interval, and again for the GIL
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
        self.waits.sample(stack)
        where, is_compiling = locate(stack), _is_compiling(stack)
        if is_compiling and last.where and len(stack) > 100 and not _is_users(where):
            where = last.where  # the compiler's stack is so deep that its callers are cut off
        steps = log.latest["steps"] if log else -1.0
        now = self._sampled = _Sample(at, self._cpu_seconds(), where, steps, delay)
        if self._source < OPTIMIZER:
            self._note_start(stack, is_compiling, seconds)
        in_gc = self._collector_seconds() - self._booked_gc if seconds else 0.0
        self._booked_gc += in_gc
        wants_second_look = False
        if log and last.steps >= 0:
            self._catch_up(log, last.steps)
            if self.has_device:
                self._read_device(log, seconds, delay if is_idle is False else 0.0)
                self._note_draining(is_idle, last, now)
            kind = COMPILING if is_compiling else inside or OWN
            if where:
                self._observe(where, kind, last, now)
                if seconds and (is_idle if self.has_device else kind != WAITED):
                    # A thread that holds the GIL makes each sample wait for 5 ms. So the first 5 ms
                    # of such a stretch are never seen, while the samples of its last 5 ms all come
                    # at its end. Those samples are therefore booked to its beginning.
                    first = self._lines.gil_taken_at.get(where) if delay > _NOTABLE_DELAY else None
                    here = overdue if first else seconds
                    if here:
                        self._book(log, kind, where, here, in_gc)
                        wants_second_look = self._visit(where, stack)
                    if first and seconds > here:
                        self._book(log, *first, seconds - here, 0.0)
                elif seconds and kind == OWN:
                    self._lines.add(HIDDEN, where, seconds)
        self._wakes_at = self._schedule.due
        if wants_second_look:
            pause = _SHORTEST_INTERVAL if now.was_forced else _SECOND_LOOK
            self._wakes_at = min(self._wakes_at, at + pause)

    def note_cost(self, seconds: float) -> None:
        """The CPU time that the last sample has taken."""
        stepped = self._sampled.at - self._born - self._start.seconds
        self._schedule.adapt(seconds, stepped if self._log else None)

    def _visit(self, where: Where, stack: Sequence[Place]) -> bool:
        """Returns whether a second look at this line is worth its cost."""
        visits = self._lines.note_visit(where, stack)
        may_fetch = self.has_device and visits in _READ_CODE_AT and where[0] == stack[0]
        if may_fetch and fetches_from_device(self.thread, where[0]):
            self._lines.fetching.add(where[0])
        if visits == _READ_CODE_AT[0] and (generator := generator_of(self.thread)):
            self._lines.generators[where[0]] = generator
        return visits in _SECOND_LOOKS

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

    def _observe(self, where: Where, kind: str, last: _Sample, now: _Sample) -> None:
        """Learn whether this line computes, and at which earlier line the GIL was taken."""
        lines, elapsed, cpu = self._lines, now.at - last.at, now.cpu - last.cpu
        now.kind, is_soon = kind, elapsed < 4 * _SECOND_LOOK
        if now.was_forced:
            if cpu > now.delay / 4:  # else another thread has held the GIL, or the CPU
                lines.observe(where, is_computing=True)
        elif where == last.where and (now.steps == last.steps or is_soon) and not last.was_forced:
            lines.observe(where, is_computing=cpu > elapsed / 5)
        has_kept_gil = last.was_forced and elapsed - now.delay < _SECOND_LOOK
        if has_kept_gil and last.where and where != last.where:
            lines.gil_taken_at[where] = lines.gil_taken_at.get(last.where, (last.kind, last.where))

    def _note_draining(self, is_idle: bool | None, last: _Sample, now: _Sample) -> None:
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
                stack = self.waits.backward_lines.get(site) or stack
                known = places.setdefault((next(iter(frames.own_frames(stack)), None), kind), [])
                known[:] = [a + b for a, b in zip(known or [0.0] * 3, sums)]  # noqa: B905 (3.8)
        return tuple(
            CallTime(place and frames.as_frame(place), kind, round(sums[0], 4), sums[1], sums[2])
            for (place, kind), sums in sorted(places.items(), key=lambda item: -item[1][0])
        )[:_KEPT_CALLS]


class _Sample:
    __slots__ = ("at", "cpu", "delay", "kind", "steps", "was_forced", "where")

    def __init__(self, at: float, cpu: float, where: Where | None, steps: float, delay: float):
        self.at, self.cpu, self.where, self.steps, self.delay = at, cpu, where, steps, delay
        self.kind = OWN
        # After this long, Python makes the thread that holds the GIL give it up.
        self.was_forced = delay >= sys.getswitchinterval()


def _is_compiling(stack: Sequence[Place]) -> bool:
    functions = [place[2] for place in stack if place[0].endswith(_COMPILERS)]
    return bool(functions) and functions[-1] != "<module>"  # which only imports the compiler


def _is_users(where: Where | None) -> bool:
    return where is not None and frames.distance(where[0][0]) == frames.OWN
