"""Where the time of the thread that trains goes, step by step.

Without an accelerator, timers give the loader's share and the waits. With one, the host only
queues work, so its time is lost only while the device has nothing queued. Samples tell when that
is, and `device_clock.py` measures the waits. Samples also give the lines, in both cases.
"""

from __future__ import annotations

import os
from _thread import get_ident
from time import clock_gettime, perf_counter, pthread_getcpuclockid, thread_time

from . import frames
from .device_clock import DeviceClock
from .facts_pace import COMPILING, DRAINING, GC, OWN, CallTime, Pace, Start
from .facts_pace import LOADER as LOADER
from .facts_pace import WAITED as WAITED
from .line_log import LineLog, as_frame, locate
from .step_log import BATCH, COLLECTIVE, OPTIMIZER, StepLog
from .waits import Waits

TYPE_CHECKING = False

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from .device_clock import Span
    from .frames import Place
    from .line_log import Where

_COMPILERS = (
    "/_dynamo/convert_frame.py", "/_dynamo/symbolic_convert.py", "/_dynamo/output_graph.py",
    "/_inductor/compile_fx.py", "/_inductor/graph.py", "/jax/_src/compiler.py",
    "/triton/compiler/compiler.py",
)  # fmt: skip
_ALLOWED = 0.003  # the share of the time for the hook's thread
_SHORTEST_INTERVAL, _USUAL_INTERVAL, _LONGEST_INTERVAL = 0.02, 0.1, 1 / 3
_SECOND_LOOK = 0.003  # seconds after a sample, to see whether the thread computes at that line
_NOTABLE_GC = 0.02
_KEPT_CALLS = 4
_SET_UP_CALLS = 3  # as many from one site, followed by another site's, were no steps
_MAX_KEYS = 4096


class Timing:
    device: Any = None  # `device.py`, which `probe_steps` sets since importing it would be circular

    def __init__(self, collector_seconds: Callable[[], float]) -> None:
        self.interval = _USUAL_INTERVAL  # seconds until `sample` is to be called again
        self.inside = ""  # LOADER or WAITED, while a timer runs
        self.sees_calls = True  # False while collectives are too many to be reported here
        self.has_device = self.has_captured_calls = False
        self.sites: dict[int, tuple[str, list[Place]]] = {}  # the kind and stack of each call site
        self._collector_seconds = collector_seconds
        self._born = perf_counter()
        self._main = get_ident()
        self.thread, self._cpu_clock = self._main, pthread_getcpuclockid(self._main)
        self._entered = (0.0, 0.0, 0.0)
        self._site = 0  # of the latest collective
        self._span: Span | None = None
        self._source = COLLECTIVE
        self.may_pause = True  # False where steps are parts of the real ones, and so unequal
        self._leader: object = None  # of several optimizers, graphs or sites, that which counts
        self._since_leader: set[object] = set()
        self._setting_up = dict.fromkeys(Start._fields, 0.0)
        self._start = Start()
        self._log: StepLog | None = None
        self._gc_at_last_step = 0.0
        self._begin_again()
        self._sampled = _Sample(self._born, 0.0, 0.0, None, 0.0)
        self.waits = Waits(self)
        self.collective_begins, self.collective_ends = self.waits.begins, self.waits.ends
        self._tick_cost = self._tick_began = self._busy_for = 0.0

    def _begin_again(self) -> None:
        # Under this setting, events that keep time stop collectives from overlapping other work.
        has_one_queue = os.environ.get("CUDA_DEVICE_MAX_CONNECTIONS") == "1"
        self.clock = DeviceClock(self.device, 0.02 if has_one_queue else 0.5)
        self._lines = LineLog()
        self._calls: dict[int, list[float]] = {}  # by site: seconds waited, calls, bytes

    def count(self, name: str) -> None:
        """Add 1 to a field of `Window`."""
        if self._log:
            self._log.sums[name] += 1

    # Timers, for the thread that trains.

    def enter(self, kind: str) -> bool:
        """False if a timer runs already, which then keeps the time."""
        if self.inside:
            return False
        self.inside = kind
        if kind == WAITED and self.has_device:
            self._span = self.clock.begin_wait(self._site)
        cpu = thread_time() if kind == LOADER else 0.0
        self._entered = perf_counter(), self._collector_seconds(), cpu
        return True

    def leave(self) -> None:
        kind, self.inside = self.inside, ""
        began, collected, cpu = self._entered
        collected = self._collector_seconds() - collected
        seconds = perf_counter() - began - collected
        span, self._span = self._span, None
        if span:
            self.clock.end_wait(span)
        if kind == LOADER:
            self._setting_up["fetching"] += seconds
        if not kind or self._log is None:
            return
        sums = self._log.sums
        if kind == LOADER:
            sums["fetching"] += seconds
            sums["loader_cpu"] += thread_time() - cpu - collected
        if not self.has_device:
            sums[kind] += seconds
            if kind == WAITED:
                self._call(self._site)[0] += seconds

    def abandon(self) -> None:
        """Stop the timer from the hook's thread, which must record no event."""
        self._span = None
        self.leave()

    def begin_join(self) -> Span | None:
        return None if self.inside else self.clock.begin_wait(self._site, is_join=True)

    def note_collective(self, site: int, size: int) -> None:
        self._site = site
        call = self._call(site)
        call[1] += 1
        call[2] += size

    def _call(self, site: int) -> list[float]:
        return self._calls.get(site) or self._calls.setdefault(site, [0.0, 0.0, 0.0])

    # Steps.

    def step(self) -> None:
        """A loader has given a batch."""
        self._setting_up["batches"] += 1
        self.count("batches")
        self.may_end_step(BATCH, None)

    def may_end_step(self, source: int, key: object) -> bool:
        """`key` tells several optimizers, graphs or sites apart. A step ends with one of them.

        That is the first to come, until another comes twice without it.
        """
        if source < self._source:
            return False
        if source > self._source:
            self._source, self._leader, self.may_pause = source, key, True
            self._first_step()
        elif key == self._leader:
            self._end_step()
        elif key in self._since_leader:
            self._leader, log = key, self._log
            if source == COLLECTIVE and (log is None or log.sums["steps"] < _SET_UP_CALLS):
                self._first_step()
            else:
                self._end_step()
        else:
            if len(self._since_leader) < _MAX_KEYS:
                self._since_leader.add(key)
            return False
        self._since_leader.clear()
        return True

    def forget_optimizer(self) -> None:
        """Its step has been captured in a graph, so Python will not see it again."""
        self._source = min(self._source, COLLECTIVE)

    def follow_this_thread(self) -> None:
        if self.thread != get_ident():
            self.thread, self._cpu_clock = get_ident(), pthread_getcpuclockid(get_ident())

    def _first_step(self) -> None:
        """What was taken for steps until now was part of the start."""
        now, known = perf_counter(), self._setting_up
        known["seconds"] = now - self._born
        seconds = {name: round(known[name], 3) for name in Start._fields if name != "batches"}
        self._start = Start(batches=int(known["batches"]), **seconds)
        self._gc_at_last_step = self._collector_seconds()
        self.has_device |= bool(self.device and self.device.is_usable())
        self._begin_again()
        self._log = StepLog(now)

    def _end_step(self) -> None:
        log, now = self._log, perf_counter()
        if log is None:
            return
        if not self.has_device:
            collected, self._gc_at_last_step = self._gc_at_last_step, self._collector_seconds()
            log.sums["gc"] += self._gc_at_last_step - collected
        log.close(now, self.has_device, self.may_pause)
        if self.has_device:
            steps = log.sums["steps"]
            mean = (now - self._born - self._start.seconds) / steps
            self.clock.end_step(steps, mean)

    # The hook's thread.

    def sample(self, stack: Sequence[Place]) -> None:
        """Book the time since the last sample to what the thread and the device are doing now.

        A sample has to wait for the GIL. A call that holds the GIL for long is still measured
        right, because the late sample finds the thread at its line, and weighs that much more.
        """
        is_idle, inside = self.device and self.device.is_idle(), self.inside
        self.has_device |= is_idle is not None
        if self.thread != self._main:
            stack = frames.of_thread(self.thread) or stack
        self.waits.sample(stack)
        log, last, is_compiling = self._log, self._sampled, _is_compiling(stack)
        where = locate(stack)
        if is_compiling and last.where and len(stack) > 100 and not _is_users(where):
            where = last.where  # the compiler's stack is so deep that its callers are cut off
        steps = log.latest["steps"] if log else -1.0
        now = _Sample(perf_counter(), self._cpu_seconds(), self._collector_seconds(), where, steps)
        self._sampled, elapsed = now, now.at - last.at
        if self._source < OPTIMIZER:
            self._note_start(stack, is_compiling, elapsed)
        wants_second_look = False
        if log and last.steps >= 0:
            self._catch_up(log, last.steps)
            if self.has_device:
                self._read_device(log, elapsed)
            is_lost = is_idle if self.has_device else inside != WAITED
            if where and is_lost:
                kind = COMPILING if is_compiling else inside or OWN
                self._book(log, kind, where, elapsed, now.collected - last.collected)
                wants_second_look = self._observe(where, last, now)
            self._note_draining(is_idle, last, now)
        self._choose_interval(wants_second_look and self.interval != _SECOND_LOOK)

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
            self._lines.end_step(had_pause=log.last_pause == sampled_steps + 1)
            if borders := log.end_period():
                self._lines.end_period(borders)

    def _read_device(self, log: StepLog, elapsed: float) -> None:
        for measured in self.clock.read(elapsed, log.usual, self._span):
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

    def _observe(self, where: Where, last: _Sample, now: _Sample) -> bool:
        """Whether the thread has computed, if it has stayed at one line since the last sample."""
        elapsed = now.at - last.at
        if where == last.where and (now.steps == last.steps or elapsed < 4 * _SECOND_LOOK):
            self._lines.observe(where, is_computing=now.cpu - last.cpu > 0.25 * elapsed)
        return self._lines.needs_observing(where)

    def _note_draining(self, is_idle: bool | None, last: _Sample, now: _Sample) -> None:
        """A line that the host leaves just as the device runs out of work has waited for it."""
        if is_idle and self._busy_for and last.where and last.where != now.where:
            self._lines.add(DRAINING, last.where, self._busy_for)
        stays = is_idle is False and now.where == last.where
        self._busy_for = self._busy_for + now.at - last.at if stays else 0.0

    def _choose_interval(self, is_second_look: bool) -> None:
        """Short at first, so that a short job has its lines too, and always within the budget."""
        spent, self._tick_began = thread_time() - self._tick_began, thread_time()
        self._tick_cost += (min(spent, 0.002) - self._tick_cost) / 32
        age = self._sampled.at - self._born
        if self._log:
            stepped = age - self._start.seconds
            wanted = min(max(stepped / 2000, _SHORTEST_INTERVAL), _USUAL_INTERVAL)
        else:
            wanted = _USUAL_INTERVAL if age < 60 else _LONGEST_INTERVAL
        interval = min(max(wanted, self._tick_cost / _ALLOWED), _LONGEST_INTERVAL)
        self.interval = _SECOND_LOOK if is_second_look else interval

    def pace(self) -> Pace | None:
        log = self._log
        if log is None or not log.latest["steps"]:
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
                known = places.setdefault((next(iter(frames.own_frames(stack)), None), kind), [])
                known[:] = [a + b for a, b in zip(known or [0.0] * 3, sums)]  # noqa: B905 (3.8)
        return tuple(
            CallTime(place and as_frame(place), kind, round(sums[0], 4), sums[1], sums[2])
            for (place, kind), sums in sorted(places.items(), key=lambda item: -item[1][0])
        )[:_KEPT_CALLS]


class _Sample:
    __slots__ = ("at", "collected", "cpu", "steps", "where")

    def __init__(self, at: float, cpu: float, collected: float, where: Where | None, steps: float):
        self.at, self.cpu, self.collected, self.where, self.steps = at, cpu, collected, where, steps


def _is_compiling(stack: Sequence[Place]) -> bool:
    return len(stack) > 5 and any(place[0].endswith(_COMPILERS) for place in stack)


def _is_users(where: Where | None) -> bool:
    return where is not None and frames.distance(where[0][0]) == frames.OWN
