"""A watched process: what its probes have found, and the thread that writes it down."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import faulthandler
import os
import sys
from _thread import allocate_lock, get_ident, get_native_id, start_new_thread
from time import monotonic

from . import errors, frames
from .probe_gc import Collector
from .store import TABLE_AT, Store, start_time
from .timing import Timing

TYPE_CHECKING = False

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .frames import Place

BEAT = 1.0
_LONGEST_TICK = 2.0  # a longer gap means that the job was suspended, which is no stall
_FIRST_SAMPLES = 200  # come quickly, to have lines for a short job
_SHOWN_FRAMES = 60
_SHOWN_THREADS = 8
_FAULTS = {_signal.SIGSEGV, _signal.SIGBUS, _signal.SIGFPE, _signal.SIGILL, _signal.SIGABRT}
_GOLDEN_RATIO = 0.6180339887

folder = ""
is_watched = True  # else only --max-restarts has loaded the hook, which then leaves calls alone
current: Rank | None = None  # None in a helper, such as a loader worker
owner = ""  # the name of `current`, or of the watched process that this one helps
inherited_descriptor: int | None = None  # faulthandler still writes there after a fork
libraries: list[str] = []  # those with a probe, once they are imported
# Probes that are asked at each sample, with the seconds since the last.
samplers: list[Callable[[Rank, float], None]] = []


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
        faulthandler.unregister(_signal.SIGURG)
        me.collector.remove()
        me.store.discard_output()
        inherited_descriptor = me.store.descriptor


def on_joining_group() -> Rank | None:
    """A helper that forms a group is a rank after all, unless its owner has a group already.

    The first is a child of `torch.multiprocessing.spawn`, the second a checkpoint's writer.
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
        self.facts: dict[str, Any] = {"pid": os.getpid(), "start": start_time(), "parent": parent}
        self.facts.update(rank=_number("RANK"), size=_number("WORLD_SIZE"))
        self.name = f"{self.facts['pid']}-{self.facts['start']}"
        self.store = Store(f"{folder}/{self.name}.rank", inherited_descriptor)
        self.collector = Collector()
        self.timing = Timing(self.collector.seconds)
        self.stack: list[Place] = []
        self.requested_at: list[Place] | None = None  # stands for the site of a deferred call
        self.moves = 0  # collectives, sends, receives and batches
        self.idle = 0.0  # seconds since the last of them
        self.unmoved = 0.0  # seconds on the same line of the user's code
        self.lock = allocate_lock()  # held while the thread is at work
        self._stop, self._running = allocate_lock(), allocate_lock()
        self._seen_moves = self._samples = self._held = 0
        self._seen_lines: list[Place] = []
        self._born = self._sampled_at = self._written_at = monotonic()

    def start(self) -> None:
        """faulthandler writes the stack of a crash, and at SIGURG that of a held GIL."""
        if not faulthandler.is_enabled():
            faulthandler.enable(self.store.descriptor)
        faulthandler.register(_signal.SIGURG, self.store.descriptor)
        self.write(rings=True)
        self._stop.acquire()
        # The thread blocks the script's signals, so that it never takes one.
        others = _signal.valid_signals() - _FAULTS - {_signal.SIGURG}
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, others)
        try:
            start_new_thread(self._run, ())
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)

    def stop(self) -> None:
        """A thread that is still inside torch when Python finalizes would abort the process."""
        self._stop.release()
        self._running.acquire(timeout=BEAT)

    def _run(self) -> None:
        with self._running:
            self.facts["thread"] = get_native_id()
            phase = os.getpid() * _GOLDEN_RATIO
            while True:
                phase = (phase + _GOLDEN_RATIO) % 1  # even samples would alias with the step
                if self._stop.acquire(timeout=self._interval() * (0.5 + phase)):
                    return
                try:
                    with self.lock:
                        self._tick()
                except Exception:
                    pass

    def _interval(self) -> float:
        is_young = self._sampled_at - self._born < BEAT
        is_early = self.moves and self._samples < _FIRST_SAMPLES
        return 0.1 if is_young or is_early else BEAT / 3

    def _tick(self) -> None:
        known = dict(self.facts)
        self.stack = frames.of_thread(self.main)
        self.timing.sample(self.stack)
        self.sample()
        self._samples += bool(self.moves)
        has_news = any(self.facts.get(key) != known.get(key) for key in ("ended", "error", "world"))
        is_due = self._sampled_at - self._written_at > (0.25 if self.idle else 0.8) * BEAT
        if has_news or is_due or self._sampled_at - self._born < BEAT or "stack" not in known:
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
        lines = frames.own_frames(self.stack)
        self.idle = self.idle + elapsed if self.moves == self._seen_moves else 0.0
        self.unmoved = self.unmoved + elapsed if lines == self._seen_lines else 0.0
        self._seen_moves, self._seen_lines = self.moves, lines

    def _describe_threads(self) -> None:
        stack = self.stack
        if len(stack) > _SHOWN_FRAMES:
            stack = [*stack[: _SHOWN_FRAMES // 2], *frames.own_frames(stack[_SHOWN_FRAMES // 2 :])]
        if stack:
            self.facts["stack"] = frames.text(stack[:_SHOWN_FRAMES])
        if min(self.idle, self.unmoved) < BEAT:
            self.facts.pop("threads", None)
            if not self.idle and self._held:
                self.hold(None)
            return
        self.facts["threads"] = self._other_threads()
        # Only now, when the thread is at rest: reading an exception holds its frames.
        by_thread: dict[int, Any] = getattr(sys, "_current_exceptions", dict)()  # from Python 3.10
        held = by_thread.get(self.main)
        self.hold(held[1] if isinstance(held, tuple) else held)  # a triple before 3.12

    def _other_threads(self) -> list[dict[str, object]]:
        """Those that run the user's code."""
        named = getattr(sys.modules.get("threading"), "_active", {})
        found: list[dict[str, object]] = []
        for ident in frames.other_threads(self.main)[:100]:
            stack = frames.shorten(frames.of_thread(ident))
            is_daemon = getattr(named.get(ident), "daemon", True)
            if stack and (frames.distance(stack[-1][0]) == frames.OWN or not is_daemon):
                name = str(getattr(named.get(ident), "name", ""))[:60]
                found.append({"name": name, "daemon": is_daemon, "stack": frames.text(stack)})
        return found[:_SHOWN_THREADS]

    def hold(self, error: BaseException | None) -> None:
        """Note the exception that the main thread is handling, in an `except` or a `finally`."""
        error = error if isinstance(error, Exception) else None
        if self._held != (id(error) if error else 0):
            self._held = id(error) if error else 0
            self.facts["held"] = errors.describe(error)

    def write(self, rings: bool = False) -> None:
        """`rings` wakes the parent, which otherwise looks only now and then."""
        self._written_at = monotonic()
        self.store.write_beat(
            {
                **self.facts,
                "at": self._written_at,
                "libraries": libraries,
                "moves": self.moves,
                "idle": round(self.idle, 2),
                "unmoved": round(self.unmoved, 2),
                "inside": self.timing.inside,
                "pace": self.timing.pace(),
            }
        )
        if rings:
            bell = os.open(f"{folder}/bell", os.O_RDWR | os.O_NONBLOCK)  # so never SIGPIPE
            try:
                os.write(bell, b"!")
            finally:
                os.close(bell)
