"""What ends a rank's steps in torch, and the calls in which it waits for a collective."""

from __future__ import annotations

import sys

from . import budget, device, probe_settings, rank
from .hints import Any, Callable
from .patching import after_import, guarded, hide_frame, hide_from_compiler, register_kernels
from .step_log import REPLAY
from .timing import Timing

_KERNEL_COST = 20e-6  # seconds for the dispatcher's way into Python and back, as measured


def install() -> None:
    Timing.device = device
    after_import("torch", _attach_to_optimizers)
    after_import("torch.distributed.distributed_c10d", _attach_to_work)
    after_import("torch.distributed._functional_collectives", _attach_to_wait_tensor)
    device.listeners.append(_on_graph)


def _attach_to_optimizers(torch: Any) -> None:
    """The hook is common to all optimizers. A key of our own leaves torch's handles as they are."""
    is_compiling = torch.compiler.is_compiling  # before torch 2.3 this fails, and batches are steps

    def after_step(optimizer: object, _arguments: object, _named: object) -> None:
        # torch.compile traces the hooks of a compiled step, and must find nothing in this one.
        if not is_compiling():
            guarded(_stepped, id(optimizer))

    sys.modules["torch.optim.optimizer"]._global_optimizer_post_hooks["rankbind"] = after_step
    hide_from_compiler(torch)


def _stepped(optimizer: int) -> None:
    me = rank.current
    if me is None:
        return
    me.progress += 1
    if device.captures:
        me.timing.forget_optimizer()
    elif me.timing.optimizer_stepped(optimizer):
        probe_settings.device_memory.after_step()


def _on_graph(moment: int, graph: int) -> None:
    me = rank.current
    if me and moment == device.REPLAY_ENDED:
        me.timing.has_captured_calls = me.facts.graphs
        me.timing.may_end_step(REPLAY, graph)


def _timed(original: Callable[..., object]) -> Callable[..., object]:
    # pybind11 calls a subclass's `wait` again, unless its caller is named `wait` and has the object
    # as its first argument. So `patching.wrap` would make `super().wait()` recurse.
    def wait(self: object, *arguments: object, **named: object) -> object:
        me = rank.current
        is_timed = me and me.timing.sees_calls and guarded(me.timing.enter_wait)
        try:
            result = original(self, *arguments, **named)
        except BaseException as error:
            hide_frame(error)
            raise
        finally:
            if me and is_timed:
                guarded(me.timing.leave)
        if me:
            me.progress += 1
        return result

    return wait


def _attach_to_work(c10d: Any) -> None:
    original = c10d.Work.wait
    wait = _timed(original)
    wait.__doc__, wait.__qualname__ = original.__doc__, "Work.wait"
    vars(wait).update(__wrapped__=original, _torchdynamo_disable=True)
    c10d.Work.wait = wait


def _attach_to_wait_tensor(_module: object) -> None:
    """DTensor and compiled code wait in this operator, which calls `Work.wait` from C++."""
    register_kernels("_c10d_functional", ["wait_tensor"], _kernel)


def _kernel(_name: str, overload: Any, later_keys: Any, meta: Any) -> Any:
    redispatch = overload._handle.redispatch_boxed
    timed = _timed(redispatch)

    def kernel(keys: Any, *arguments: object) -> object:
        budget.spend(_KERNEL_COST, on_calls=True)
        try:
            return (redispatch if keys.has(meta) else timed)(keys & later_keys, *arguments)
        except BaseException as error:
            hide_frame(error)
            raise

    return kernel
