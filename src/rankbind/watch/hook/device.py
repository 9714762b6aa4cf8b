"""The only module that talks to the accelerator. It records events, and asks what has finished.

It never synchronises, never makes a context, and makes no call while a graph is being captured.
After any error from the device it asks nothing more, and leaves that error to the script.
"""

from __future__ import annotations

import sys
from _thread import allocate_lock, get_ident

from . import errors, rank
from .facts import Device
from .hints import Any, Callable, T
from .patching import after_import, guarded, is_own_error, wrap

CAPTURE_BEGINS, CAPTURE_ENDED, REPLAY_BEGINS, REPLAY_ENDED = range(4)
_KINDS = ("cuda", "xpu")  # ROCm is "cuda" too
_RELAXED_CAPTURE_MODE = 2
# The default stream gives this error while a blocking stream is captured, and must not be queried.
_BLOCKED_BY_CAPTURE = 906
_MAX_STREAMS = 32
_NEW_CONTEXTS_EVERY = 32  # calls of `is_idle`

# Each is called with one of the four moments above, and the id of the graph.
listeners: list[Callable[[int, int], None]] = []
captures: set[int] = set()  # the ids of the graphs that are being captured, in any thread
_asking = allocate_lock()  # keeps a capture from beginning in the middle of a question
_module: Any = None  # such as torch.cuda, once the script has initialised it
_index: int | None = None  # of the rank's device, on which the script has made a context
_streams: dict[object, Any] = {}
_prepared: set[tuple[int, int | None]] = set()  # threads of ours, with the device that each has set
_has_failed = False
_has_moved = False  # the rank's device has changed, so an old event may belong to another
_stream_key: Any = None  # torch's function that gives the current stream as three numbers
_current_streams: dict[object, Any] = {}
_questions = 0
_functions: dict[str, Any] = {}  # of the runtime


def install() -> None:
    for kind in _KINDS:
        after_import(f"torch.{kind}", lambda module: wrap(module, "set_stream", _stream_is_set))
        after_import(f"torch.{kind}.graphs", _attach_to_graphs)


def _attach_to_graphs(graphs: Any) -> None:
    def tell(moment: int, graph: int) -> int:
        if rank.current:
            rank.current.progress += 1
            for listener in listeners:
                listener(moment, graph)
        return graph

    def capture_begins(arguments: tuple[object, ...], _named: object) -> int:
        captures.add(id(arguments[0]))
        with _asking:
            pass  # a question that was under way has now ended
        return tell(CAPTURE_BEGINS, id(arguments[0]))

    def capture_ended(graph: int, _has_returned: bool = True) -> None:
        captures.discard(graph)
        tell(CAPTURE_ENDED, graph)

    def capture_has_begun(graph: int, has_returned: bool) -> None:
        if not has_returned:
            capture_ended(graph)

    kind = getattr(graphs, "CUDAGraph", None) or graphs.XPUGraph
    wrap(kind, "capture_begin", capture_begins, capture_has_begun)
    wrap(kind, "capture_end", lambda arguments, _: id(arguments[0]), capture_ended)
    wrap(
        kind,
        "replay",
        lambda arguments, _: tell(REPLAY_BEGINS, id(arguments[0])),
        lambda graph, _: tell(REPLAY_ENDED, graph),
    )


def _stream_is_set(arguments: tuple[Any, ...], _named: object) -> None:
    if arguments and arguments[0] is not None and rank.current:
        _remember(arguments[0])


def _remember(stream: Any) -> Any:
    key = stream.device_index, stream.stream_id
    if key not in _streams and len(_streams) < _MAX_STREAMS:
        # An external stream is never asked, since its owner may destroy it at any time.
        is_external = type(stream).__name__ == "ExternalStream"
        _streams[key] = None if is_external else stream
    return stream


def use(tensor: Any) -> bool:
    """Take the device of a collective's tensor for the rank's own. False if it is on the host."""
    index = -1 if tensor.is_cpu else tensor.get_device()
    if index != _index and index >= 0 and tensor.device.type in _KINDS:
        _choose(sys.modules[f"torch.{tensor.device.type}"], index)
    return index >= 0 and index == _index


def _choose(module: Any, index: int) -> None:
    global _module, _index, _has_moved, _stream_key
    _has_moved = _index is not None
    _stream_key = binding(module, "getCurrentStream")
    _module, _index = module, index
    about = module.get_device_properties(index)
    address = ""
    if hasattr(about, "pci_bus_id"):
        address = f"{about.pci_domain_id:04x}:{about.pci_bus_id:02x}:{about.pci_device_id:02x}.0"
    if rank.current:
        rank.current.facts.device = Device(index, str(about.name), address)
        if not _has_moved and (flush := guarded(rank.current.store.keep_last_output)):
            rank.samplers.append(flush)  # for an unfinished line, such as a progress bar
    _remember(_default_stream(index))


def is_usable() -> bool:
    """Whether the rank has a device that may be asked now."""
    if _has_failed or captures or not rank.current:
        return False
    return _index is not None or bool(_carefully(_find))


def _find() -> bool:
    """Before any collective, the rank's device is the first on which the script has a context."""
    module = started()
    if indexes := module and _with_context(module):
        _choose(module, indexes[0])
    return bool(indexes)


def started() -> Any:
    """torch's module for the kind of device that the script has initialised, if any."""
    modules = (sys.modules.get(f"torch.{kind}") for kind in _KINDS)
    return next((module for module in modules if getattr(module, "_initialized", False)), None)


def binding(module: Any, name: str) -> Any:
    """torch's C function for that kind of device, such as `_cuda_memoryStats`, or None."""
    return getattr(sys.modules["torch"]._C, f"_{module.__name__.rpartition('.')[2]}_{name}", None)


def _with_context(module: Any) -> list[int]:
    has_context = binding(module, "hasPrimaryContext")
    return list(filter(has_context, range(module.device_count()))) if has_context else []


def _default_stream(index: int) -> Any:
    return getattr(_module, "default_stream", _module.current_stream)(index)


def _carefully(action: Callable[..., T], *arguments: object) -> T | None:
    global _has_failed
    try:
        return action(*arguments)
    except Exception as error:
        if not is_own_error(error):
            raise
        _has_failed = True
        if rank.current and isinstance(error, RuntimeError):
            # NCCL's watchdog may abort the process before the script's own exception is noted.
            rank.current.facts.device_error = errors.describe(error)
            rank.current.write()
        return None


def mark(timing: bool = False, event: Any = None) -> Any:
    """Record an event on the calling thread's current stream, or return None if we may not.

    Call it only from the script's own threads. `event` is an earlier one, to be used again.
    """
    return _carefully(_record, timing, event) if is_usable() else None


def _record(timing: bool, event: Any) -> Any:
    stream = _current_stream()
    if stream.stream_id and _is_captured(stream):  # the default stream cannot be captured
        return None
    if event is None or (_has_moved and event.device != stream.device):
        event = _module.Event(enable_timing=timing)
    event.record(stream)
    return event


def _current_stream() -> Any:
    """torch makes a new object at each call of `current_stream`, which is slow."""
    key = _stream_key(_index) if _stream_key else None
    if key not in _current_streams or key is None:
        if len(_current_streams) > _MAX_STREAMS:
            _current_streams.clear()
        _current_streams[key] = _remember(_module.current_stream(_index))
    return _current_streams[key]


def stream_id() -> int | None:
    """The id of the calling thread's current stream."""
    return _carefully(lambda: _current_stream().stream_id) if is_usable() else None


def has_reached(event: Any) -> bool | None:
    """Whether the device has done all that was queued before the event. None if we may not ask."""
    return _ask(event.query)


def seconds_between(first: Any, second: Any) -> float | None:
    """Of two timing events. None until the device has reached both."""
    return _ask(
        lambda: first.elapsed_time(second) / 1000 if second.query() and first.query() else None
    )


def is_idle() -> bool | None:
    """Whether nothing is queued on any stream that the script is known to use."""
    return _ask(_are_streams_empty)


def _are_streams_empty() -> bool | None:
    global _questions
    if _questions % _NEW_CONTEXTS_EVERY == 0:  # one process may spread a model over devices
        for index in _with_context(_module):
            _remember(_default_stream(index))
    _questions += 1
    for stream in filter(None, list(_streams.values())):
        if _is_captured(stream):
            return None
        if not stream.query():
            return False
    return True


def _ask(question: Callable[[], T]) -> T | None:
    if not is_usable() or not _asking.acquire(timeout=0.1):
        return None
    try:
        if captures:
            return None
        _carefully(_prepare_thread)
        return None if _has_failed else _carefully(question)
    finally:
        _asking.release()


def _prepare_thread() -> None:
    """Set the hook's thread up as torch sets up NCCL's watchdog."""
    key = get_ident(), _index
    if key in _prepared or not rank.current or get_ident() != rank.current.thread:
        return
    _prepared.add(key)
    _module.set_device(_index)  # or a question could make a context on device 0
    # In the default mode, a question would spoil a capture that another library has begun.
    if exchange := _runtime("ThreadExchangeStreamCaptureMode"):
        ctypes = sys.modules["ctypes"]
        exchange(ctypes.byref(ctypes.c_int(_RELAXED_CAPTURE_MODE)))


def _is_captured(stream: Any) -> bool:
    """By a library that does not capture through torch's Python API."""
    ask = _runtime("StreamIsCapturing")
    if not ask or not hasattr(stream, "cuda_stream"):
        return False
    ctypes = sys.modules["ctypes"]
    status = ctypes.c_int()
    error = ask(ctypes.c_void_p(stream.cuda_stream), ctypes.byref(status))
    return bool(status.value or error == _BLOCKED_BY_CAPTURE)


def _runtime(name: str) -> Any:
    """A function of the CUDA or HIP runtime, which torch has loaded for the whole process."""
    if name not in _functions:
        library = sys.modules["ctypes"].PyDLL(None)
        _functions[name] = getattr(library, f"cuda{name}", getattr(library, f"hip{name}", None))
    return _functions[name]
