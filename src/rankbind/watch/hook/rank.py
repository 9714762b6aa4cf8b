"""A watched process: what its probes have found, and the thread that writes it down."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import faulthandler
import os
import sys
from _thread import allocate_lock, get_ident, get_native_id, start_new_thread
from time import monotonic, process_time, thread_time

from . import budget, errors, frames, timing
from .facts import Beat, RawThread, Span
from .frames import Place
from .hints import Any, Callable
from .probe_gc import Collector
from .store import TABLE_AT, WAKE_UP, Store, start_time

BEAT = 1.0
_LONGEST_TICK = 2.0  # a longer gap means that the job was suspended, which is no stall
_BUSY_CPUS = 0.08  # the idle threads of torch, NCCL and loggers stay below this
_SHOWN_FRAMES = 60
_SHOWN_THREADS = 8
_POOLS = ("/concurrent/futures/thread.py",)
_FAULTS = {_signal.SIGSEGV, _signal.SIGBUS, _signal.SIGFPE, _signal.SIGILL, _signal.SIGABRT}

folder = ""
current: Rank | None = None  # None in a helper, such as a loader worker
owner = ""  # the name of `current`, or of the watched process that this one helps
inherited_descriptor: int | None = None  # faulthandler still writes there after a fork
libraries: list[str] = []  # those that the judge asks about, once they are imported
# Probes that are asked at each sample, with the seconds since the last.
samplers: list[Callable[[Rank, float], object]] = []


def become_rank() -> Rank:
    global current, owner
    me = Rank(parent=owner)
    current, owner = me, me.name
    me.start()
    return me


def become_helper() -> None:
    """In a forked child. It gets no thread, and writes nothing."""
    global current, inherited_descriptor
    me, current = current, None
    if me:
        me.collector.remove()
        me.store.discard_output()
        inherited_descriptor = me.store.descriptor


def on_joining_group() -> Rank | None:
    """A helper that forms a group is a rank after all, unless its owner has a group already.

    So a child of `torch.multiprocessing.spawn` becomes a rank, and a checkpoint's writer does not.
    """
    if current:
        return current
    with open(f"{folder}/{owner}.rank", "rb") as file:
        return None if b',"world":' in file.readline(TABLE_AT) else become_rank()


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None


class Rank:
    def __init__(self, parent: str) -> None:
        """`parent` is the name of the nearest watched ancestor."""
        self.main = get_ident()
        self._sampled_at = now = monotonic()
        self.facts = Beat(os.getpid(), start_time(), at=now, born=now, parent=parent)
        self.facts.rank, self.facts.size = _number("RANK"), _number("WORLD_SIZE")
        self.name = self.facts.name
        self.store = Store(f"{folder}/{self.name}.rank", inherited_descriptor)
        self.collector = Collector()
        self.timing = timing.Timing(self.collector.seconds)
        self.stack: list[Place] = []
        self.requested_at: list[Place] | None = None  # stands for the site of a deferred call
        self.thread = 0  # the hook's own
        self.progress = 0  # grows with each collective, send, receive, batch and step
        self._span: list[Span] = []  # of each of the user's frames, outermost first
        self.lock = allocate_lock()  # held while the thread is at work
        self._stop, self._running = allocate_lock(), allocate_lock()
        self._seen_progress = self._held = 0
        self._cpu = self._spent = 0.0  # CPU seconds of the script's threads, and of the hook's
        self._seen_lines: list[Place] = []

    def start(self) -> None:
        if not faulthandler.is_enabled():
            faulthandler.enable(self.store.descriptor)  # for the stack of a crash
        self.write(wakes_parent=True)
        self._stop.acquire()
        start_thread(self._run)

    def stop(self) -> None:
        """A thread that is still inside torch when Python finalizes would abort the process."""
        if self._stop.locked():
            self._stop.release()
        self._running.acquire(timeout=BEAT)

    def _run(self) -> None:
        with self._running:
            self.thread, self.facts.thread = get_ident(), get_native_id()
            while not self._stop.acquire(timeout=min(self.timing.interval, self._interval())):
                try:
                    with self.lock:
                        self._tick()
                except Exception:
                    pass

    def _interval(self) -> float:
        """Between two samples of all probes. They come quickly at first, for a short script."""
        return 0.1 if self._sampled_at - self.facts.born < BEAT else BEAT / 3

    def _tick(self) -> None:
        collected = self.collector.seconds()
        self.stack = frames.of_thread(self.main)
        try:
            self.timing.sample(self.stack)
            self.timing.note_cost(thread_time() - self._spent)
        finally:
            if monotonic() - self._sampled_at > 0.7 * self._interval():
                self._beat()
            spent, self._spent = self._spent, thread_time()
            # The script's garbage is collected in whichever thread happens to allocate.
            collected = self.collector.seconds() - collected
            budget.spend(max(self._spent - spent - collected, 0.0))

    def _beat(self) -> None:
        facts = self.facts
        known = facts.ended, facts.error, facts.world
        self.sample()
        has_news = known != (facts.ended, facts.error, facts.world)
        is_due = self._sampled_at - facts.at > (0.25 if facts.idle else 0.8) * BEAT
        if has_news or is_due or self._sampled_at - facts.born < BEAT or not facts.stack:
            self._describe_threads()
            self.write()

    def sample(self) -> None:
        now = monotonic()
        elapsed, self._sampled_at = min(now - self._sampled_at, _LONGEST_TICK), now
        for sampler in samplers:
            try:
                sampler(self, elapsed)
            except Exception:
                pass  # all that probes read is private to their libraries
        lines, progress = frames.own_frames(self.stack), self.progress
        cpu = process_time() - thread_time()
        is_resting = lines == self._seen_lines and cpu - self._cpu < _BUSY_CPUS * elapsed
        facts = self.facts
        facts.idle = facts.idle + elapsed if progress == self._seen_progress else 0.0
        facts.unmoved = facts.unmoved + elapsed if lines == self._seen_lines else 0.0
        facts.resting = facts.resting + elapsed if is_resting else 0.0
        self._span = _widened(self._span if facts.idle > BEAT else None, lines[::-1])
        self._seen_progress, self._seen_lines, self._cpu = progress, lines, cpu

    def _describe_threads(self) -> None:
        stack = self.stack
        if len(stack) > _SHOWN_FRAMES:
            stack = [*stack[: _SHOWN_FRAMES // 2], *frames.own_frames(stack[_SHOWN_FRAMES // 2 :])]
        if stack:
            self.facts.stack = frames.as_frames(stack[:_SHOWN_FRAMES])
        if min(self.facts.idle, self.facts.unmoved) < BEAT:
            self.facts.threads = ()
            if not self.facts.idle and self._held:
                self.hold(None)
            return
        self.facts.threads = self._other_threads()
        # Only now, when the thread is at rest: reading an exception holds its frames.
        by_thread: dict[int, Any] = getattr(sys, "_current_exceptions", dict)()  # from Python 3.10
        held = by_thread.get(self.main)
        self.hold(held[1] if isinstance(held, tuple) else held)  # a triple before 3.12

    def _other_threads(self) -> tuple[RawThread, ...]:
        """Those that run the user's code, work in a pool, or keep Python from exiting."""
        named = getattr(sys.modules.get("threading"), "_active", {})
        found = []
        for ident in frames.other_threads(self.main)[:100]:
            whole, thread = frames.of_thread(ident), named.get(ident)
            stack, is_daemon = frames.shorten(whole), getattr(thread, "daemon", True)
            is_pooled = any(file.endswith(_POOLS) for file, _, _ in whole[1:])
            is_users = bool(stack) and frames.distance(stack[-1][0]) == frames.OWN
            if stack and (is_users or is_pooled or not is_daemon):
                name, native_id = str(getattr(thread, "name", "")), getattr(thread, "native_id", 0)
                shown, innermost = frames.as_frames(stack), frames.as_frames(whole[:1])
                found.append(RawThread(name[:60], is_daemon, shown, native_id or 0, innermost))
        return tuple(found[:_SHOWN_THREADS])

    def hold(self, error: BaseException | None) -> None:
        """Note the exception that the main thread is handling, in an `except` or a `finally`."""
        error = error if isinstance(error, Exception) else None
        if self._held != (id(error) if error else 0):
            self._held = id(error) if error else 0
            self.facts.held = errors.describe(error)

    def write(self, wakes_parent: bool = False) -> None:
        """Unless it is woken, the parent looks only now and then."""
        facts = self.facts
        facts.at, facts.libraries, facts.progress = monotonic(), tuple(libraries), self.progress
        facts.span = self._span[-1] if self._span else None
        facts.inside, facts.pace = self.timing.inside, self.timing.pace()
        # By name, so that `inspect` of another release can read what it knows.
        known = vars(facts).copy().items()
        self.store.write_beat({key: fact for key, fact in known if fact != vars(Beat).get(key)})
        if wakes_parent:
            pipe = os.open(f"{folder}/{WAKE_UP}", os.O_RDWR | os.O_NONBLOCK)  # so never SIGPIPE
            try:
                os.write(pipe, b"!")
            finally:
                os.close(pipe)


def _widened(spans: list[Span] | None, lines: list[Place]) -> list[Span]:
    """Keep the frames that a new sample has too, each with the lines on which it was seen."""
    if spans is None:
        return [Span(frames.Frame(file, line or 0, name), line or 0) for file, line, name in lines]
    kept = []
    for (frame, last), (file, line, function) in zip(spans, lines):  # noqa: B905 (Python 3.8)
        if (frame.file, frame.function) != (file, function):
            break
        first, last = min(frame.line, line or last), max(last, line or last)
        kept.append(Span(frame._replace(line=first), last))
        if first != last:  # the frames below belong to different calls
            break
    return kept


def start_thread(work: Callable[[], None]) -> None:
    """Start a thread of the hook. It blocks the script's signals, so that it never takes one."""
    starting = allocate_lock()
    starting.acquire()
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals() - _FAULTS)
    try:
        start_new_thread(_unseen_by_profilers, (work, starting.release))
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
    # In Python 3.15, faulthandler prints no stack of a crash while a thread has yet to begin.
    starting.acquire(timeout=BEAT)


def _unseen_by_profilers(work: Callable[[], None], has_begun: Callable[[], None]) -> None:
    """From Python 3.12, cProfile sees all threads and mixes them up.

    Python reports no events of a thread that is inside a profiler's callback, so we stay in one.
    """

    def callback(*_: object) -> None:
        sys.setprofile(None)
        has_begun()
        work()

    sys.setprofile(callback)  # it is called as this function returns
