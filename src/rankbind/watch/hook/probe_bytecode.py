"""Whether the main thread has been inside one call into C all this time.

A rank that waits under NCCL or MPI spins, so to the kernel it looks busy, and every sample of a
healthy loop may find it on the same line. But Python runs a *pending call* as soon as that thread
executes any bytecode. Ours is a function of libc that fills a buffer.
"""

from __future__ import annotations

import sys

from . import rank
from .hints import Any
from .patching import after_import

_buffer: Any = None
_library: Any = None


def install() -> None:
    after_import("mpi4py.MPI", lambda _: __import__("ctypes"))  # torch and JAX import it themselves
    rank.samplers.append(_sample)


def _sample(me: rank.Rank, elapsed: float) -> None:
    global _buffer, _library
    ctypes = sys.modules.get("ctypes")
    if not hasattr(ctypes, "pythonapi") or not ctypes:
        return
    if _buffer is None:
        _library = ctypes.PyDLL(None)
        _buffer = ctypes.create_string_buffer(b"!", 1024)
        _library.Py_IncRef(ctypes.py_object(_buffer))  # the call may come during the shutdown
    if _buffer[0] == b"\0":
        me.facts.blocked = round(me.facts.blocked + elapsed, 2)
        return
    me.facts.blocked = 0.0
    if not me.facts.ended:
        _buffer[0] = b"\0"
        if _library.Py_AddPendingCall(_library.sigfillset, _buffer) != 0:
            _buffer[0] = b"!"
