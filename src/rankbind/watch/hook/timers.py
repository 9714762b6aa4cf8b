"""What the training thread does to split its time: it times fetches and waits, and ends steps."""

from __future__ import annotations

import sys
import time
from _thread import get_ident
from time import perf_counter, thread_time

from . import frames
from .device_clock import DeviceClock, Span
from .facts_pace import LOADER, WAITED, Start
from .frames import Place
from .hints import Any, Callable
from .line_log import LineLog
from .patching import guarded, wrap
from .step_log import BATCH, COLLECTIVE, OPTIMIZER, SHORTEST_STRETCH, StepLog, is_quick

NO_BACKWARD = -1
_SET_UP_CALLS = 3  # a site that has ended fewer steps when another takes over was only set-up
_MAX_KEYS = 4096


def backward_task() -> int:
    """The number of the backward pass that this thread is running, or `NO_BACKWARD`."""
    return int(sys.modules["torch"]._C._current_graph_task_id())


def _queue_after_backward(callback: Callable[[], None]) -> None:
    engine = sys.modules["torch"].autograd.Variable._execution_engine
    engine.queue_callback(lambda: guarded(callback))


def _own_cpu_clock() -> int:
    """macOS has no clock for another thread's CPU time, so there the whole process stands in."""
    if hasattr(time, "pthread_getcpuclockid"):
        return time.pthread_getcpuclockid(get_ident())
    return time.CLOCK_PROCESS_CPUTIME_ID


class Timers:
    device: Any = None  # `device.py`, which `probe_steps` sets since importing it would be circular

    def __init__(self, collector_seconds: Callable[[], float]) -> None:
        self.inside = ""  # LOADER or WAITED, while a timer runs
        self.sees_calls = True  # False while collectives are too many to be reported here
        self.has_device = self.has_captured_calls = False
        self.sites: dict[int, tuple[str, list[Place]]] = {}  # the kind and stack of each call site
        self._collector_seconds = collector_seconds
        self._born = perf_counter()
        self._main = get_ident()
        self.thread, self._cpu_clock = self._main, _own_cpu_clock()  # of the training thread
        self._entered = (0.0, 0.0, 0.0)
        self.site = 0  # of the latest collective
        self._span: Span | None = None
        self._backward = self._reducing_backward = NO_BACKWARD  # the last pass with such a call
        self._waits_in_backward = self._waits_in_call = self._sees_joins = False
        # For a site inside a communication hook, the line that calls `backward` and so waits.
        self._backward_lines: dict[int, list[Place]] = {}
        self._source = COLLECTIVE
        self.may_pause = True  # False where steps are parts of the real ones, and so unequal
        self._leader: object = None  # the optimizer, graph or site that ends the steps
        self._since_leader: set[object] = set()
        self._setting_up = dict.fromkeys(Start._fields, 0.0)
        self._start = Start()
        self._log: StepLog | None = None
        self._gc_at_last_step = self._quick_until = 0.0
        self._first_step_ended: Any = None  # an event, until the device has reached it
        self._begin_again()

    def _begin_again(self) -> None:
        self.clock = DeviceClock(self.device)
        self._lines = LineLog()
        self._calls: dict[int, list[float]] = {}  # by site: seconds waited, calls, bytes

    def _count(self, name: str) -> None:
        """Add 1 to a field of `Window`."""
        if self._log:
            self._log.sums[name] += 1

    def enter(self, kind: str) -> bool:
        """False if a timer runs already, which then keeps the time."""
        if self.inside:
            return False
        self.inside = kind
        if kind == WAITED and self.has_device:
            self._span = self.clock.begin_wait(self.site)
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
                self._call(self.site)[0] += seconds

    def collective_begins(self, site: int, size: int, is_async: bool) -> None:
        """A collective of `size` bytes is about to be issued."""
        backward = backward_task()
        if backward == NO_BACKWARD and get_ident() != self.thread:
            return
        self.site, call = site, self._call(site)
        call[1] += 1
        call[2] += size
        kind = self.sites[site][0] if site in self.sites else ""
        if backward not in (NO_BACKWARD, self._reducing_backward) and "reduce" in kind:
            self._reducing_backward = backward
            self._count("reductions")
        if backward == NO_BACKWARD or backward != self._backward:
            if backward != NO_BACKWARD:
                self._backward = backward
                _queue_after_backward(self._enter_backward)
            if self.may_end_step(COLLECTIVE, site):
                self.may_pause = kind not in ("send", "recv")  # a pipeline's step has many
        # On a device, a blocking call makes the stream wait, and nobody need call `Work.wait`.
        if self.has_device and not is_async:
            self._waits_in_call = self.enter(WAITED)
        if self.clock.has_aside and not self._sees_joins:
            self._sees_joins = True
            for name in ("torch.cuda", "torch.xpu"):
                stream = getattr(sys.modules.get(name), "Stream", None)
                wrap(stream, "wait_event", self._begin_join, self._end_join)

    def collective_ends(self) -> None:
        if self._waits_in_call and self._is_training_thread():
            self._waits_in_call = False
            self.leave()

    def enter_wait(self) -> bool:
        return self._is_training_thread() and self.enter(WAITED)

    def _is_training_thread(self) -> bool:
        """On an accelerator, backward runs in a thread of autograd's own."""
        return get_ident() == self.thread or backward_task() != NO_BACKWARD

    def _enter_backward(self) -> None:
        """DDP waits for its buckets in a callback that it has queued after this one."""
        if self.site not in self._backward_lines:
            self._backward_lines[self.site] = frames.shorten(frames.of_thread(self.thread))
        self._waits_in_backward = self.enter(WAITED)
        _queue_after_backward(self._leave_backward)

    def _leave_backward(self) -> None:
        if self._waits_in_backward:
            self._waits_in_backward = False
            self.leave()

    def _begin_join(self, arguments: tuple[Any, ...], _named: object) -> Span | None:
        is_ours = arguments[0].stream_id == self.clock.stream
        may_time = is_ours and not self.inside and self._is_training_thread()
        return self.clock.begin_wait(self.site, is_join=True) if may_time else None

    def _end_join(self, span: Span, _has_returned: bool) -> None:
        self.clock.end_wait(span)

    def _call(self, site: int) -> list[float]:
        return self._calls.get(site) or self._calls.setdefault(site, [0.0, 0.0, 0.0])

    def step(self) -> None:
        """A loader has given a batch."""
        self._setting_up["batches"] += 1
        self._count("batches")
        self.may_end_step(BATCH, None)

    def add_batches(self, count: int, seconds: float) -> None:
        """Batches that were only counted, and the time that they have taken together."""
        self._setting_up["batches"] += count
        self._setting_up["fetching"] += seconds
        if self._log is None or not count:
            return
        sums = self._log.sums
        sums["loader_cpu"] += seconds * sums["loader_cpu"] / (sums["fetching"] or 1)
        sums["fetching"] += seconds
        sums["batches"] += count
        sums[LOADER] += 0.0 if self.has_device else seconds
        if self._source == BATCH:
            self._end_step(count)

    def optimizer_stepped(self, optimizer: int) -> bool:
        """Returns whether it has ended a step, other than a very short one that is only counted."""
        self._count("updates")
        now = perf_counter()
        if now < self._quick_until and optimizer == self._leader and self._log:
            self._log.count(now)
            return False
        self._quick_until = 0.0
        # During backward, the optimizer may step in a thread of autograd's own.
        if self.thread != get_ident() and backward_task() == NO_BACKWARD:
            self.thread, self._cpu_clock = get_ident(), _own_cpu_clock()
        return self.may_end_step(OPTIMIZER, optimizer)

    def may_end_step(self, source: int, key: object) -> bool:
        """`key` tells several optimizers, graphs or sites apart. A step ends with one of them.

        The first key that is seen ends the steps, until another key comes twice without it.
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

    def _first_step(self) -> None:
        """What was taken for steps until now was part of the start."""
        now, known = perf_counter(), self._setting_up
        known["seconds"] = now - self._born
        seconds = {name: round(known[name], 3) for name in Start._fields if name != "batches"}
        self._start = Start(batches=int(known["batches"]), **seconds)
        self._gc_at_last_step = self._collector_seconds()
        self.has_device |= bool(self.device and self.device.is_usable())
        self._begin_again()
        self._first_step_ended = self.device.mark() if self.has_device else None
        self._log = StepLog(now)

    def _end_step(self, count: int = 1) -> None:
        log, now = self._log, perf_counter()
        if log is None:
            return
        if log.count(now, count):
            if not self.has_device:
                collected, self._gc_at_last_step = self._gc_at_last_step, self._collector_seconds()
                log.sums["gc"] += self._gc_at_last_step - collected
            log.close(self.has_device, self.may_pause)
        steps, seconds = log.sums["steps"], max(now - self._born - self._start.seconds, 0.0)
        if self.has_device:
            self.clock.end_step(steps, seconds / steps)
        is_plain = self._source == OPTIMIZER and not self._since_leader and not self.clock.step
        if is_plain and is_quick(steps, seconds):
            self._quick_until = log.latest["seconds"] + SHORTEST_STRETCH
