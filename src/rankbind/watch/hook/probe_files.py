"""Saving and resuming: a rank's signal handlers, and the files that it reads.

A first attempt without --requeue gets none of this.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import stat
import sys
from time import time

from . import facts, rank
from .facts import Files, Handler, ReadFile
from .hints import Any
from .patching import after_import, guarded, wrap

_RESTART_COUNTS = ("RANKBIND_ATTEMPT", "SLURM_RESTART_COUNT")
_SIGNALS = (_signal.SIGUSR1, _signal.SIGUSR2, _signal.SIGTERM)
_FRAMEWORKS = ("lightning", "pytorch_lightning", "transformers.trainer", "jax")
_CODE = (".py", ".pyc", ".so")
_LOGS = (".log", ".out", ".err", ".lock")
_SYSTEM = ("/proc/", "/sys/", "/etc/", "/run/")
# Libraries fill these during one attempt and read them in the next, whether or not it resumes.
_CACHES = (
    "/huggingface/hub/", "/huggingface/datasets/", "torchinductor", "/.triton/",
    "/torch_extensions/", "/matplotlib/", "tfevents",
)  # fmt: skip
_NOT_READING = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL
_MAX_EXAMINED = 20_000  # each costs a `stat`, and a data set may open millions
_KEPT = 6  # files of each kind

_started = time()
_examined = 0
_newest: dict[str, float] = {}
_weights: dict[str, float] = {}
_loaded: set[str] = set()
_notes_reads = any(os.environ.get(name, "0") != "0" for name in _RESTART_COUNTS)


def install() -> None:
    if _notes_reads or facts.REQUEUE_VARIABLE in os.environ:
        rank.samplers.append(_sample)
    if _notes_reads:
        sys.addaudithook(_audit)
        after_import("torch", _attach_to_torch)
        # These open their files from C or Rust, which Python's audit events miss.
        after_import("safetensors", _attach_to_safetensors)
        after_import("h5py", lambda h5py: wrap(h5py.File, "__init__", _opening_hdf5))


def _sample(me: rank.Rank, _elapsed: float) -> None:
    chains = {number: _chain(_signal.getsignal(number)) for number in _SIGNALS}
    read = sorted({**_newest, **_weights}.items())
    me.facts.files = Files(
        handlers=tuple(
            Handler(n, tuple(map(_name, chain))) for n, chain in chains.items() if chain
        ),
        frameworks=tuple(name for name in _FRAMEWORKS if name in sys.modules),
        saves_on_exception=_saves_on_exception(chains[_signal.SIGTERM]),
        started=_started,
        read=tuple(ReadFile(*file) for file in read) if _notes_reads else None,
        loaded=tuple(sorted(_loaded)),
    )


def _chain(handler: Any) -> list[Any]:
    is_lightnings = type(handler).__name__ == "_HandlersCompose"
    return list(filter(callable, handler.signal_handlers if is_lightnings else [handler]))


def _name(function: object) -> str:
    return str(getattr(function, "__qualname__", type(function).__name__))[:100]


def _saves_on_exception(chain: list[Any]) -> bool:
    """At SIGTERM Lightning only raises an exception, at which a callback may save."""
    if not chain or not _name(chain[0]).startswith("_SignalConnector."):
        return False
    for callback in chain[0].__self__.trainer.callbacks:
        is_users = "lightning" not in type(callback).on_exception.__module__.partition(".")[0]
        is_stock = type(callback).__name__ == "OnExceptionCheckpoint"
        if is_users or is_stock or getattr(callback, "save_on_exception", False):
            return True
    return False


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and isinstance(arguments[2], int) and not arguments[2] & _NOT_READING:
        guarded(_note_read, arguments[0])


def _opening_hdf5(arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
    _note_read(arguments[1] if len(arguments) > 1 else named["name"])


def _attach_to_safetensors(safetensors: Any) -> None:
    """All its readers go through this class, which opens the file in `__new__`."""

    def note(_self: object, filename: object = None, *_: object, **_named: object) -> None:
        guarded(_note_read, filename)

    safetensors.safe_open.__init__ = note


def _note_read(file: Any) -> None:
    global _examined
    if not (isinstance(file, (str, bytes)) or hasattr(file, "__fspath__")):
        return
    path = os.fsdecode(file)
    is_weights = path.endswith(facts.WEIGHTS)
    if path.endswith(_CODE + _LOGS) or (_examined > _MAX_EXAMINED and not is_weights):
        return
    path = os.path.abspath(path)
    if "/site-packages/" in path or "/dist-packages/" in path:
        return
    is_cached = any(part in path for part in _CACHES)
    if path.startswith((*_SYSTEM, rank.folder)) or (is_cached and not is_weights):
        return
    _examined += 1
    status = os.stat(path)
    # A download into a cache is no checkpoint, however new it is.
    modified = 0.0 if is_cached else status.st_mtime
    if stat.S_ISREG(status.st_mode) and (is_weights or modified < _started):
        kept = _weights if is_weights else _newest
        kept[path[-200:]] = modified
        if len(kept) > _KEPT:
            del kept[min(kept, key=kept.__getitem__)]


def _attach_to_torch(torch: Any) -> None:
    """State may come from where no file shows it, such as an object store or another process."""

    def loading(arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
        source = arguments[0] if arguments else named.get("f")
        is_file = isinstance(getattr(source, "raw", None), sys.modules["io"].FileIO)
        # torch also calls `load` on a stream to unpickle a tensor, as for a broadcast object.
        if hasattr(source, "read") and not is_file and not _is_called_by_torch():
            _loaded.add(facts.FROM_STREAM)

    def restoring(arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
        # Accelerate reloads a new optimizer's empty state, only to move it to the device.
        if (arguments[1] if len(arguments) > 1 else named["state_dict"]).get("state"):
            _loaded.add(facts.OPTIMIZER_STATE)

    wrap(torch.serialization, "_open_file_like", loading)
    wrap(torch.optim.Optimizer, "load_state_dict", restoring)
    wrap(torch.nn.Module, "load_state_dict", lambda *_: _loaded.add(facts.MODEL_STATE))


def _is_called_by_torch() -> bool:
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name != "load":
        frame = frame.f_back
    return not (frame and frame.f_back) or frame.f_back.f_code.co_name == "_load_from_bytes"
