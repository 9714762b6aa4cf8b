"""Where a rank's script is, and how it has ended."""

from __future__ import annotations

import os
import re

from ...base.text import masked
from .. import stacks
from ..evidence import ENDED, HOOK, RUNNING, STALE, Evidence, Frame, Thread
from ..hook import frames
from ..hook.facts import Beat, Exit, RawError
from .errors import error_in
from .observation import Observation

_DEBUGGERS = {
    ("pdb.py", "interaction"),
    ("code.py", "interact"),
    ("pydevd.py", "do_wait_suspend"),
    ("api.py", "wait_for_client"),  # debugpy
}
# Python's own status when it cannot flush its output, and a shell's for a signal.
_STATUSES_OF_SHUTDOWN = {120, *range(129, 160)}
_ABORTED_BY_DEVICE = re.compile(r"what\(\): .*?((?:CUDA|HIP) error: .*)")
_LONGEST_DUMPED_STACK = 100  # faulthandler cuts the rest


def read(seen: Evidence, found: Observation) -> Evidence:
    beat, stack, status = found.beat, found.stack, seen.status
    call = _exit_that_counts(beat, status)
    if seen.state == ENDED and status is None and beat.ended:
        status = 1 if beat.error else call.status if call else 0
    raised = beat.error or (call.error if call and call.status else ())
    has_ended = bool(beat.ended) and not _has_chosen_to_fail(beat, call, status)
    is_stale = beat.exiting or (beat.ended and frames.is_script(stack))
    exact = found.is_fetched or (seen.state == RUNNING and not is_stale)
    is_crash = seen.state == ENDED and status != 0 and not beat.exiting
    crash, is_after_script = _crash_in(found.crash_dump) if is_crash else ((), False)
    if crash:
        stack, exact = crash, True
    elif call and call.stack and not found.is_fetched:
        stack, exact = call.stack, True
    if is_crash and not raised:
        raised = _device_error(found, stack)
    ended_at = call.at if call else beat.ended
    is_paused = any((os.path.basename(f.file), f.function) in _DEBUGGERS for f in stack)
    is_in_import = any(frame.file.startswith("<frozen importlib") for frame in beat.stack)
    is_importing = not beat.stack or (is_in_import and not beat.world)
    has_finished = has_ended or (is_after_script and "threading" not in beat.libraries)
    return seen._replace(
        status=status,
        ago=round(found.now - ended_at, 4) if ended_at else seen.ago,
        source=HOOK,
        size=max(beat.world or 0, beat.size or 0),
        stack=stacks.shorten(found.worker_stack or stack),
        in_worker=bool(found.worker_stack),
        exact=exact,
        threads=_threads(beat),
        starting=not beat.ended and is_importing,
        finished=has_finished and not raised,
        has_raised=bool(beat.error),
        in_debugger=seen.is_alive and (is_paused or found.is_traced),
        error=error_in(raised),
        held=error_in(beat.held),
    )


def _device_error(found: Observation, stack: tuple[Frame, ...]) -> tuple[RawError, ...]:
    """torch aborts a rank if NCCL's watchdog or a destructor is the first to meet CUDA's error."""
    message = next((error.message for error in found.beat.device_error), "")
    if not message and (printed := _ABORTED_BY_DEVICE.search(found.last_output)):
        message = masked(printed[1], is_ours=False)
    return (RawError("AcceleratorError", message, stack),) if message else ()


def _exit_that_counts(beat: Beat, status: int | None) -> Exit | None:
    """The script may have caught its own SystemExit, so only the process's status is proof."""
    call = beat.exit
    if call is None:
        return None
    if status is not None:
        return call if call.status == status else None
    return call if beat.ended and abs(beat.ended - call.at) < STALE else None


def _has_chosen_to_fail(beat: Beat, call: Exit | None, status: int | None) -> bool:
    """Whether the script chose its bad status, and did not just crash in Python's shutdown."""
    if call:
        return bool(call.status) and not call.is_late
    # `raise SystemExit(1)` and a missing script leave no call, but a shutdown that runs to its end.
    is_plain = bool(status and status > 0 and status not in _STATUSES_OF_SHUTDOWN)
    return is_plain and beat.exiting


def _threads(beat: Beat) -> tuple[Thread, ...]:
    found = [
        Thread(f"thread {thread.name}".strip(), thread.is_daemon, thread.stack)
        for thread in beat.threads
    ]
    if beat.thread_error:
        found.append(Thread(f"thread {beat.dead_thread}", error=error_in(beat.thread_error)))
    return tuple(found)


def _crash_in(dump: str) -> tuple[tuple[Frame, ...], bool]:
    """The stack in faulthandler's dump, and whether the script had already ended.

    It is that of the thread that crashed, or of the main thread if that one ran no Python.
    """
    _, fatal, text = dump.rpartition("Fatal Python error")
    text = text.partition("Current thread's C stack trace")[0]  # from Python 3.14
    threads = [part for part in text.split("\n\n") if "most recent call first" in part]
    if not fatal or not threads:
        return (), False
    current = [thread for thread in threads if thread.startswith("Current thread")]
    main = stacks.parse(threads[-1])
    has_ended = len(main) < _LONGEST_DUMPED_STACK - 10 and not frames.is_script(main)
    return next(filter(None, map(stacks.parse, current)), main), has_ended
