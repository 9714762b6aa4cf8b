"""torch.distributed: the rank's groups, every call that it makes in them, and its waits.

All calls pass through the operators `torch.ops.c10d.*`, in every version and backend, even those
that DDP and DTensor make from C++. So a kernel in front of each operator sees them all.
"""

from __future__ import annotations

import sys
from _thread import get_ident

from . import probe_recorder, rank
from .call_log import CallLog
from .patching import guarded, hide_frame, hide_from_compiler, wrap
from .store import NO_ROOT
from .timing import WAITED

TYPE_CHECKING = False

if TYPE_CHECKING:
    from typing import Any

    from .rank import Rank

# Each operator's everyday name, and the argument whose size all ranks must agree on.
_OPERATORS = {
    "allreduce_": ("all_reduce", 0),
    "allreduce_coalesced_": ("all_reduce", 0),
    "broadcast_": ("broadcast", 0),
    "reduce_": ("reduce", 0),
    "allgather_": ("all_gather", 0),
    "_allgather_base_": ("all_gather", 0),
    "allgather_coalesced_": ("all_gather", 0),
    "allgather_into_tensor_coalesced_": ("all_gather", 0),
    "reduce_scatter_": ("reduce_scatter", 1),
    "_reduce_scatter_base_": ("reduce_scatter", 1),
    "reduce_scatter_tensor_coalesced_": ("reduce_scatter", 1),
    "gather_": ("gather", 1),
    "scatter_": ("scatter", 0),
    "alltoall_": ("all_to_all", None),
    "alltoall_base_": ("all_to_all", None),
    "barrier": ("barrier", None),
    "monitored_barrier_": ("monitored_barrier", None),
    "send": ("send", 0),
    "recv_": ("recv", 0),
    "recv_any_source_": ("recv", 0),
}
_probe: Probe | None = None


def attach(c10d: Any) -> None:
    def joining(arguments: tuple[object, ...], named: dict[str, object]) -> Rank | None:
        global _probe
        me = rank.on_joining_group()
        if me is None:
            return None
        asked = named.get("world_size", arguments[3] if len(arguments) > 3 else -1)
        me.facts["asked_world"] = asked if isinstance(asked, int) and asked > 0 else None
        me.facts["setting_up"] = True
        if _probe is None or _probe.me is not me:
            _probe = Probe(me, c10d, _probe)
        _probe.log.begin_world()
        return me

    def joined(me: Rank, has_returned: bool) -> None:
        me.facts["setting_up"] = False
        if has_returned:
            group = c10d._world.default_pg
            me.facts.update(group_rank=group.rank(), world=group.size(), closed=False)
            me.facts["backend"] = guarded(lambda: str(c10d.get_backend())) or ""
            with me.lock:  # a helper that is started next must find it
                me.idle = 0.0  # the rendezvous has ended, and with it that wait
                me.write()

    def leaving(*_: object) -> Rank | None:
        me = rank.current
        if me:
            me.facts["closing"] = True
            me.hold(sys.exc_info()[1])
        return me

    def left(me: Rank, _has_returned: bool) -> None:
        me.facts.update(closing=False, closed=c10d._world.default_pg is None)

    wrap(c10d, "init_process_group", joining, joined)
    wrap(c10d, "destroy_process_group", leaving, left)
    wrap(c10d, "new_group", lambda *call: _probe.note_new_group(*call) if _probe else None)
    rank.samplers.append(lambda me, elapsed: _probe.sample(me, elapsed) if _probe else None)


def attach_to_graphs(graphs: Any) -> None:
    """What a CUDA graph does is hidden, but its replay is progress."""

    def note(*_: object) -> None:
        if rank.current:
            rank.current.facts["graphs"] = True
            rank.current.moves += 1

    wrap(graphs.CUDAGraph, "capture_begin", note)
    wrap(graphs.CUDAGraph, "replay", note)


class Probe:
    def __init__(self, me: Rank, c10d: Any, before_fork: Probe | None) -> None:
        self.me, self.log = me, CallLog(me)
        self._c10d = c10d
        self._torch: Any = sys.modules["torch"]
        self._recorder = probe_recorder.Recorder()
        self._backward = -1  # the last in which a call was made
        self._waits_in_backward = False
        self._library: object = before_fork._library if before_fork else None
        if rank.is_watched:
            guarded(probe_recorder.turn_on, self._torch)
            self._library = self._library or guarded(_install, self._torch)
        me.facts["hooks_calls"] = self._library is not None

    def sample(self, me: Rank, elapsed: float) -> None:
        if self._waits_in_backward and not any("backward" in place[2] for place in me.stack):
            self._leave_backward()  # an exception has ended it
        self._recorder.sample(me, elapsed)

    def note_new_group(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
        """All ranks must make the same groups in the same order, so that is a collective too."""
        if rank.current is self.me and not named.get("use_local_synchronization"):
            everyone = range(self.me.facts["world"])
            members = named.get("ranks", arguments[0] if arguments else None)
            if members is None or isinstance(members, (list, tuple, range)):
                listed = tuple(sorted(everyone if members is None else members))
                self.log.add("new", lambda: list(everyone), "new_group", _spell(listed), 0)

    def note_call(
        self, operator: str, arguments: tuple[Any, ...], positions: dict[str, int]
    ) -> None:
        """`positions` are those of the arguments, by name."""
        kind, sized = _OPERATORS[operator]
        position = positions["process_group"]
        root = arguments[positions["root_rank"]] if "root_rank" in positions else NO_ROOT
        group = self._c10d.ProcessGroup.unbox(arguments[position])
        ranks = self._c10d._world.pg_group_ranks[group]  # from global to the group's own
        name, members = group.group_name, lambda: list(ranks)
        if operator in ("send", "recv_"):  # each direction between two ranks counts by itself
            ends = [self.me.facts["group_rank"], _global_rank(ranks, arguments[position + 1])]
            source, target = ends if operator == "send" else ends[::-1]
            name, members = f"{name}:{source}>{target}", lambda: ends
        elif operator == "recv_any_source_":
            name, members = f"{name}:any>", lambda: [self.me.facts["group_rank"]]
        dtype, size = ("", 0) if sized is None else _measure(arguments[sized])
        self.me.facts["logs_calls"] = True
        site = self.log.add(name, members, kind, dtype, size, root)
        backward = self._torch._C._current_graph_task_id()
        if backward != -1 and backward == self._backward:
            return
        if backward != -1:
            self._backward = backward
            self._queue_after_backward(self._enter_backward)
        is_main = backward != -1 or get_ident() == self.me.main
        if is_main and "loader" not in self.me.facts:
            self.log.step_if_repeated(site, is_message=kind in ("send", "recv"))

    def _queue_after_backward(self, callback: Any) -> None:
        self._torch.autograd.Variable._execution_engine.queue_callback(lambda: guarded(callback))

    def _enter_backward(self) -> None:
        """DDP waits for its buckets in a callback that it has queued after this one."""
        self._waits_in_backward = self.me.timing.enter(WAITED)
        self._queue_after_backward(self._leave_backward)

    def _leave_backward(self) -> None:
        if self._waits_in_backward:
            self._waits_in_backward = False
            self.me.timing.leave()


def _install(torch: Any) -> object:
    """Returns the object with which the kernels stay registered."""
    hide_from_compiler(torch)
    wrap(torch._C._distributed_c10d.Work, "wait", _enter_wait, _leave_wait)
    library = torch._C._dispatch_library("IMPL", "c10d", "", __file__, 0)
    # This key comes after autograd, tensor subclasses and tracing, just before the backend's.
    later_keys = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    meta = torch._C.DispatchKey.Meta  # of tensors without data, whose calls reach no other rank
    for name in _OPERATORS:
        if hasattr(torch.ops.c10d, name):
            kernel = _kernel(name, getattr(torch.ops.c10d, name).default, later_keys, meta)
            library.impl(name, "BackendSelect", kernel, True)
    return library


def _kernel(name: str, operator: Any, later_keys: Any, meta: Any) -> Any:
    positions = {argument.name: n for n, argument in enumerate(operator._schema.arguments)}

    def kernel(keys: Any, *arguments: object, **named: object) -> object:
        me = rank.current
        if me and _probe and not keys.has(meta):
            guarded(_probe.note_call, name, arguments, positions)
            me.facts["issuing"] = True  # NCCL sets a communicator up within its first call
        try:
            return operator._handle.redispatch_boxed(keys & later_keys, *arguments, **named)
        except BaseException as error:
            hide_frame(error)
            raise
        finally:
            if me:
                me.facts["issuing"] = False

    return kernel


def _enter_wait(*_: object) -> bool | None:
    me = rank.current
    return None if me is None else get_ident() == me.main and me.timing.enter(WAITED)


def _leave_wait(is_timed: bool, has_returned: bool) -> None:
    if me := rank.current:
        me.moves += has_returned
        if is_timed:
            me.timing.leave()


def _global_rank(ranks: dict[int, int], in_group: int) -> int:
    if ranks.get(in_group) == in_group:
        return in_group
    return next(number for number, own in ranks.items() if own == in_group)


def _measure(tensors: Any) -> tuple[str, int]:
    """Of a tensor, or of a list or lists of them."""
    if not isinstance(tensors, list):
        return str(tensors.dtype)[6:], tensors.numel()
    parts = [_measure(part) for part in tensors]
    return parts[0][0] if parts else "", sum([size for _, size in parts])


def _spell(ranks: tuple[int, ...]) -> str:
    shown = ",".join(map(str, ranks[:6]))
    return shown if len(ranks) <= 6 else f"{shown},...,{ranks[-1]} ({len(ranks)})"
