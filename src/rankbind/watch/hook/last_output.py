"""Keeps the last message that C code has printed on stderr, for the parent to read after an abort.

If NCCL's watchdog or a destructor is the first to meet a CUDA error, torch raises no exception in
Python. C++ prints the error and aborts, and a pipe or a terminal cannot be read again. So the C
library's stderr gets a line buffer that lies in the rank's file. Each line still goes out at once,
and the last one stays behind in the buffer.
"""

from __future__ import annotations

import os
import sys

from . import rank
from .patching import guarded
from .store import OUTPUT_AT, TABLE_AT

_LINE_BUFFERED, _UNBUFFERED = 1, 2


def keep(me: rank.Rank) -> None:
    ctypes, size = sys.modules["ctypes"], TABLE_AT - OUTPUT_AT
    library = ctypes.CDLL(None)
    stderr = ctypes.c_void_p.in_dll(library, "stderr")
    # Without this write, a full disk would raise SIGBUS when the buffer is first used.
    me.store.write(bytes(size), OUTPUT_AT)
    # A forked child must not share the buffer.
    os.register_at_fork(
        after_in_child=lambda: guarded(library.setvbuf, stderr, None, _UNBUFFERED, 0)
    )
    library.setvbuf(stderr, me.store.map(OUTPUT_AT, TABLE_AT), _LINE_BUFFERED, size)
    # A line that is left unfinished, such as a progress bar, goes out at the next sample.
    rank.samplers.append(lambda *_: library.fflush(stderr))
