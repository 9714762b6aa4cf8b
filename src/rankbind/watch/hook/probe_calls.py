"""torch.distributed: the rank's groups, and every call that it makes in them.

All calls pass through the operators `torch.ops.c10d.*`, in every version and backend, even those
that DDP and DTensor make from C++. So a kernel in front of each operator sees them all.
"""

from __future__ import annotations

import sys
from _thread import get_ident
from time import thread_time

from . import budget, device, probe_recorder, rank
from .call_log import CallLog
from .device_queue import DeviceQueue
from .hints import Any
from .patching import after_import, guarded, hide_frame, kernels, register_kernels, wrap
from .rank import Rank
from .store import NO_ROOT
from .timers import NO_BACKWARD, backward_task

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
    "gather_into_tensor_": ("gather", 1),
    "scatter_": ("scatter", 0),
    "alltoall_": ("all_to_all", None),
    "alltoall_base_": ("all_to_all", None),
    "barrier": ("barrier", None),
    "monitored_barrier_": ("monitored_barrier", None),
    "send": ("send", 0),
    "recv_": ("recv", 0),
    "recv_any_source_": ("recv", 0),
}
# Only the first part of logging a call is timed. The rest is taken to add half as much. The
# dispatcher's way into Python and back then doubles that, as measured with an empty kernel.
_COST_FACTOR = 3.0
_TIMED_EVERY = 7  # calls, as reading a thread's CPU time is a system call
_DEAREST_CALLS = 0.004  # seconds; more than `_TIMED_EVERY` ordinary calls take
_MAX_GRAPHS = 1000
_probe: Probe | None = None
_queue = DeviceQueue()


def install() -> None:
    after_import("torch.distributed.distributed_c10d", _attach)
    device.listeners.append(lambda *event: _probe.on_graph(*event) if _probe else None)
    rank.samplers.append(lambda *sample: _probe.recorder.sample(*sample) if _probe else None)
    rank.samplers.append(_queue.sample)


def _attach(c10d: Any) -> None:
    def joining(arguments: tuple[object, ...], named: dict[str, object]) -> Rank | None:
        global _probe
        me = rank.on_joining_group()
        if me is None:
            return None
        asked = named.get("world_size", arguments[3] if len(arguments) > 3 else -1)
        me.facts.asked_world = asked if isinstance(asked, int) and asked > 0 else None
        me.facts.setting_up = True
        if _probe is None or _probe.me is not me:
            _probe = Probe(me, c10d)
        _probe.begin_world()
        return me

    def joined(me: Rank, has_returned: bool) -> None:
        me.facts.setting_up = False
        if has_returned:
            group = c10d._world.default_pg
            me.facts.group_rank, me.facts.world, me.facts.closed = group.rank(), group.size(), False
            me.facts.backend = guarded(lambda: str(c10d.get_backend())) or ""
            with me.lock:  # a helper that is started next must find it
                me.facts.idle = 0.0  # the rendezvous has ended, and with it that wait
                me.write()

    def leaving(*_: object) -> Rank | None:
        me = rank.current
        if me:
            me.facts.closing = True
            me.hold(sys.exc_info()[1])
        return me

    def left(me: Rank, _has_returned: bool) -> None:
        me.facts.closed, me.facts.closing = c10d._world.default_pg is None, False

    wrap(c10d, "init_process_group", joining, joined)
    wrap(c10d, "destroy_process_group", leaving, left)
    wrap(c10d, "new_group", lambda *call: _probe.note_new_group(*call) if _probe else None)


class Probe:
    def __init__(self, me: Rank, c10d: Any) -> None:
        self.me, self.log = me, CallLog(me)
        self.recorder = probe_recorder.Recorder()
        self._c10d = c10d
        # The calls that each graph's replay makes, with their ring, site, size and root.
        self._graphs: dict[int, list[tuple[int, int, int, int]]] = {}
        self._captured: list[tuple[int, int, int, int]] = []
        self._threads: set[int] = set()  # those that have made calls outside of backward
        self._calls = 0
        guarded(probe_recorder.turn_on, sys.modules["torch"])
        if "c10d" not in kernels:  # a forked child inherits them
            guarded(register_kernels, "c10d", _OPERATORS, _kernel)
        self.is_logging = me.facts.hooks_calls = "c10d" in kernels

    def begin_world(self) -> None:
        self.log.begin_world()
        self._graphs.clear()
        _queue.forget()

    def note_new_group(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
        """All ranks must make the same groups in the same order, so that is a collective too."""
        if rank.current is not self.me or not self.is_logging or not self.me.facts.world:
            return
        everyone = range(self.me.facts.world)
        members = named.get("ranks", arguments[0] if arguments else None)
        is_listed = members is None or isinstance(members, (list, tuple, range))
        if is_listed and not named.get("use_local_synchronization"):
            listed = tuple(sorted(everyone if members is None else members))
            if (ring := self.log.ring_of("new", lambda: list(everyone))) is not None:
                self.log.add(ring, self.log.site("new_group", _spell(listed)), 0, NO_ROOT)

    def note_call(self, operator: Operator, arguments: tuple[Any, ...]) -> bool:
        """Returns whether the call is really issued, and not only captured in a graph."""
        self._calls += 1
        began = 0.0 if self._calls % _TIMED_EVERY else thread_time()
        me, tensor = self.me, _first_tensor(arguments)
        ring = self._ring_of(operator, arguments)
        size = 0 if operator.sized is None else _size(arguments[operator.sized])
        backward = backward_task()
        if backward == NO_BACKWARD:
            self._threads.add(get_ident())
        dtype = "" if operator.sized is None else tensor.dtype
        site = self.log.site(operator.kind, dtype, backward)
        root = NO_ROOT if operator.root is None else arguments[operator.root]
        is_on_device = device.use(tensor)
        me.facts.logs_calls = True
        if is_on_device and device.captures:
            me.facts.graphs = True
            self._captured += [] if ring is None else [(ring, site, size, root)]
            return False
        # The rest is not timed, since recording an event spins while the launch queue is full.
        cost = began and thread_time() - began
        if ring is not None:
            if is_on_device:
                _queue.mark((ring,))
            self.log.add(ring, site, size, root)
        position = operator.async_op  # the dispatcher leaves out arguments that have their default
        is_async = position is None or position >= len(arguments) or bool(arguments[position])
        me.timing.collective_begins(site, size * tensor.element_size(), is_async)
        if cost:
            self._spend(cost * _TIMED_EVERY * _COST_FACTOR)
        return True

    def _ring_of(self, operator: Operator, arguments: tuple[Any, ...]) -> int | None:
        group = self._c10d.ProcessGroup.unbox(arguments[operator.group])
        ranks = self._c10d._world.pg_group_ranks[group]  # from global to the group's own
        if operator.kind not in ("send", "recv"):
            return self.log.ring_of(group.group_name, lambda: list(ranks))
        own = self.me.facts.group_rank or 0
        if operator.name == "recv_any_source_":
            return self.log.ring_of(f"{group.group_name}:any>", lambda: [own])
        ends = [own, _global_rank(ranks, arguments[operator.group + 1])]
        source, target = ends if operator.kind == "send" else ends[::-1]
        # Each direction between two ranks counts by itself.
        return self.log.ring_of(f"{group.group_name}:{source}>{target}", lambda: ends)

    def on_graph(self, moment: int, graph: int) -> None:
        """A collective that is captured counts each time that its graph is replayed."""
        if moment == device.CAPTURE_BEGINS and self.is_logging:
            if len(self._graphs) >= _MAX_GRAPHS:
                self._stop_logging()
            self._captured = self._graphs[graph] = []
        elif moment == device.CAPTURE_ENDED and not self._graphs.get(graph):
            self._graphs.pop(graph, None)
        elif moment == device.REPLAY_BEGINS and self.is_logging and graph in self._graphs:
            calls = self._graphs[graph]
            _queue.mark(tuple([call[0] for call in calls]))
            began = thread_time()
            for call in calls:
                self.log.add(*call)
            self._spend(thread_time() - began)

    def _spend(self, seconds: float) -> None:
        # The first call from a site also finds its lines, and the first on a device sets that up.
        budget.spend(min(seconds, _DEAREST_CALLS), on_calls=True)
        if budget.are_calls_too_dear():
            self._stop_logging()

    def _stop_logging(self) -> None:
        """The log never resumes, since the ranks could not agree on their calls' numbers again.

        torch's flight recorder still tells which ranks wait.
        """
        facts = self.me.facts
        self.is_logging = self.me.timing.sees_calls = False
        facts.too_many_calls, facts.hooks_calls, facts.logs_calls = True, False, False
        # The dispatcher's table may be changed only while no other thread is making a call.
        # During backward, its caller waits.
        if backward_task() == NO_BACKWARD:
            self._threads.add(get_ident())
        if len(self._threads) <= 1:
            kernels.clear()


class Operator:
    """One of `torch.ops.c10d`, with the positions of the arguments that are logged."""

    def __init__(self, name: str, schema: Any) -> None:
        positions = {argument.name: n for n, argument in enumerate(schema.arguments)}
        self.name, (self.kind, self.sized) = name, _OPERATORS[name]
        self.group: int = positions["process_group"]
        self.root, self.async_op = positions.get("root_rank"), positions.get("async_op")


def _kernel(name: str, overload: Any, later_keys: Any, meta: Any) -> Any:
    operator, redispatch = Operator(name, overload._schema), overload._handle.redispatch_boxed

    def kernel(keys: Any, *arguments: object, **named: object) -> object:
        me, is_issued = rank.current, False
        if me and _probe and _probe.is_logging and not keys.has(meta):
            is_issued = guarded(_probe.note_call, operator, arguments)
        try:
            if me:
                me.facts.issuing = True  # NCCL sets a communicator up within its first call
            return redispatch(keys & later_keys, *arguments, **named)
        except BaseException as error:
            hide_frame(error)
            raise
        finally:
            if me:
                me.facts.issuing = False
                if is_issued:
                    guarded(me.timing.collective_ends)

    return kernel


def _global_rank(ranks: dict[int, int], in_group: int) -> int:
    if ranks.get(in_group) == in_group:
        return in_group
    return next(number for number, own in ranks.items() if own == in_group)


def _first_tensor(arguments: tuple[Any, ...]) -> Any:
    """The output of a `gather` is empty on all ranks but one."""
    found = arguments[0]
    while isinstance(found, list):
        found = found[0] if found else arguments[1]
    return found


def _size(tensors: Any) -> int:
    """The elements of a tensor, or of a list or lists of them."""
    return sum(map(_size, tensors)) if isinstance(tensors, list) else int(tensors.numel())


def _spell(ranks: tuple[int, ...]) -> str:
    shown = ",".join(map(str, ranks[:6]))
    return shown if len(ranks) <= 6 else f"{shown},...,{ranks[-1]} ({len(ranks)})"
