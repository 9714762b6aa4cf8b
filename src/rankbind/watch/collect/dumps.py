"""Stacks from faulthandler: of a crash, and of a process that cannot write its own."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable

from ...supervisor.processes import catches
from .. import stacks
from ..evidence import Frame
from ..hook import frames, store
from . import beat, tasks

_TIMEOUT = 1.0
_LONGEST_STACK = 100  # faulthandler cuts the rest
_MAX_BYTES = 1 << 20


def of_crash(path: str) -> tuple[tuple[Frame, ...], bool]:
    """The stack, and whether the script had already ended.

    That of the thread that crashed, or of the main thread if that one ran no Python.
    """
    _, fatal, text = beat.dump(path).rpartition("Fatal Python error")
    threads = [part for part in text.split("\n\n") if "most recent call first" in part]
    if not fatal or not threads:
        return (), False
    current = [thread for thread in threads if thread.startswith("Current thread")]
    main = stacks.parse(threads[-1])
    has_ended = len(main) < _LONGEST_STACK - 10 and not frames.is_script(main)
    return next(filter(None, map(stacks.parse, current)), main), has_ended


def ask(pid: int, thread: int, path: str) -> tuple[Frame, ...]:
    """The main thread's stack. Only for a process that is stuck, as one that moves could crash.

    The signal is addressed to another `thread`, so it cuts no system call of the script short.
    """
    try:
        known = max(0, os.path.getsize(path) - store.DUMP_AT)
        if known > _MAX_BYTES or not catches(pid, signal.SIGURG):
            return ()
        os.kill(thread, signal.SIGURG)
    except OSError:
        return ()
    # The dump has no end mark, but is whole once the thread that began it sleeps again.
    wait_for(lambda: beat.dump(path, known) and tasks.letter(f"{pid}/task/{thread}") != "R")
    return stacks.parse(beat.dump(path, known).rpartition("(most recent call first):")[2])


def wait_for(condition: Callable[[], object]) -> bool:
    deadline = time.monotonic() + _TIMEOUT
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True
