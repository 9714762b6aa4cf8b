"""Starts and stops the timer of waits around the collectives that `probe_calls.py` reports."""

from __future__ import annotations

import sys
from _thread import get_ident

from . import frames
from .device_clock import Span
from .facts_pace import WAITED
from .frames import Place
from .hints import Any, Sequence
from .patching import guarded, wrap
from .step_log import COLLECTIVE
from .timers import Timers

_NO_BACKWARD = -1


class Waits:
    def __init__(self, timing: Timers) -> None:
        self._timing = timing
        self._backward = self._reducing_backward = _NO_BACKWARD  # the last with such a call
        self._waits_in_backward = self._waits_in_call = self._sees_joins = False
        # For a site inside a communication hook, the line that calls `backward` and so waits.
        self.backward_lines: dict[int, list[Place]] = {}

    def begins(self, site: int, size: int, is_async: bool) -> None:
        """A collective of `size` bytes is about to be issued."""
        timing = self._timing
        backward = _backward()
        if backward == _NO_BACKWARD and get_ident() != timing.thread:
            return
        timing.note_collective(site, size)
        kind = timing.sites[site][0] if site in timing.sites else ""
        if backward not in (_NO_BACKWARD, self._reducing_backward) and "reduce" in kind:
            self._reducing_backward = backward
            timing.count("reductions")
        if backward == _NO_BACKWARD or backward != self._backward:
            if backward != _NO_BACKWARD:
                self._backward = backward
                _queue_after_backward(self._enter_backward)
            if timing.may_end_step(COLLECTIVE, site):
                timing.may_pause = kind not in ("send", "recv")  # a pipeline's step has many
        # On a device, such a call makes the stream wait, and nobody need call `Work.wait`.
        if timing.has_device and not is_async:
            self._waits_in_call = timing.enter(WAITED)
        if timing.clock.has_aside and not self._sees_joins:
            self._sees_joins = True
            for kind in ("torch.cuda", "torch.xpu"):
                stream = getattr(sys.modules.get(kind), "Stream", None)
                wrap(stream, "wait_event", self._enter_join, self._leave_join)

    def ends(self) -> None:
        if self._waits_in_call and self._is_training_thread():
            self._waits_in_call = False
            self._timing.leave()

    def enter_wait(self) -> bool:
        return self._is_training_thread() and self._timing.enter(WAITED)

    def _is_training_thread(self) -> bool:
        """On an accelerator, backward runs in a thread of autograd's own."""
        return get_ident() == self._timing.thread or _backward() != _NO_BACKWARD

    def _enter_backward(self) -> None:
        """DDP waits for its buckets in a callback that it has queued after this one."""
        timing = self._timing
        if timing.site not in self.backward_lines:
            self.backward_lines[timing.site] = frames.shorten(frames.of_thread(timing.thread))
        self._waits_in_backward = timing.enter(WAITED)
        _queue_after_backward(self._leave_backward)

    def _leave_backward(self) -> None:
        if self._waits_in_backward:
            self._waits_in_backward = False
            self._timing.leave()

    def sample(self, stack: Sequence[Place]) -> None:
        """An exception may have ended the backward pass, and its callbacks with it."""
        if self._waits_in_backward and not any("backward" in place[2] for place in stack):
            self._waits_in_backward = False
            self._timing.abandon()

    def _enter_join(self, arguments: tuple[Any, ...], _named: object) -> Span | None:
        is_ours = arguments[0].stream_id == self._timing.clock.stream
        return self._timing.begin_join() if is_ours and self._is_training_thread() else None

    def _leave_join(self, span: Span, _has_returned: bool) -> None:
        self._timing.clock.end_wait(span)


def _backward() -> int:
    """The number of the backward pass that this thread is running."""
    number: int = sys.modules["torch"]._C._current_graph_task_id()
    return number


def _queue_after_backward(callback: Any) -> None:
    engine = sys.modules["torch"].autograd.Variable._execution_engine
    engine.queue_callback(lambda: guarded(callback))
