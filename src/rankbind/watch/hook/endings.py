"""How a script ends: by an exception, by a call of `exit`, or well. And how its threads die."""

from __future__ import annotations

import atexit
import builtins
import os
import sys
from _thread import get_ident
from time import monotonic

from . import errors, frames, rank
from .facts import REQUEUE_VARIABLE, UNFINISHED_STATUS, UNFINISHED_SUFFIX, Exit
from .hints import Any, Callable
from .patching import after_import, guarded, hide_frame, wrap
from .rank import Rank

_stale = 0  # the id of an exception that was in `sys.last_value` while the script still ran


def install() -> None:
    after_import("threading", _attach_to_threads)
    rank.samplers.append(_sample)
    atexit.register(_after_script, _at_exit)  # the first to register runs last
    if REQUEUE_VARIABLE in os.environ:
        atexit.register(guarded, _exit_as_unfinished)
    for module, name in ((sys, "exit"), (os, "_exit")):
        setattr(module, name, _Exit(module.__name__, name, getattr(module, name)))
    vars(sys.modules["posix"])["_exit"] = os._exit


def attach_to_builtins() -> None:
    for name in ("exit", "quit"):
        setattr(builtins, name, _Exit("builtins", name, getattr(builtins, name)))


def _attach_to_threads(threading: Any) -> None:
    """Private functions are wrapped, since a script may replace `threading.excepthook`."""
    wrap(threading, "_shutdown", lambda *_: _after_script(_before_joining_threads))
    make_reporter = threading._make_invoke_excepthook

    def make_noting_reporter() -> Callable[[Any], None]:
        report = make_reporter()

        def note_and_report(thread: Any) -> None:
            guarded(_thread_died, thread)
            report(thread)

        return note_and_report

    threading._make_invoke_excepthook = make_noting_reporter


def _thread_died(thread: Any) -> None:
    error = sys.exc_info()[1]
    if rank.current and isinstance(error, Exception):
        facts = rank.current.facts
        facts.dead_thread, facts.thread_error = str(thread.name)[:60], errors.describe(error)


def _sample(me: Rank, _elapsed: float) -> None:
    """Exit handlers and threads may keep a process alive long after its script."""
    global _stale
    if me.facts.error:
        return
    left = id(getattr(sys, "last_value", None))
    stack = frames.of_thread(me.main)  # read second, as the script may end meanwhile
    if frames.is_script(stack) and not me.facts.ended:
        _stale = left
        me.facts.began = True
    elif me.facts.began and (not stack or _uncaught()):
        _note_end(me)


def _uncaught() -> BaseException | None:
    """Python sets `last_value` before it calls any excepthook, so none need be replaced.

    pytest, debuggers and GUI libraries put exceptions there too, and the script then goes on.
    """
    error = getattr(sys, "last_value", None)
    if not isinstance(error, BaseException) or id(error) == _stale:
        return None
    if sys.flags.inspect or hasattr(sys, "ps1"):
        return None
    if error.__traceback__ is None:  # the script could not even be compiled
        return error if isinstance(error, SyntaxError) else None
    outermost = error.__traceback__.tb_frame
    if outermost.f_back or outermost.f_code.co_name not in ("<module>", "_run_module_as_main"):
        return None
    import opcode

    last_instruction = opcode.opname[outermost.f_code.co_code[outermost.f_lasti]]
    return None if "RETURN" in last_instruction else error


def _note_end(me: Rank) -> None:
    if not me.facts.error and (error := _uncaught()):
        me.facts.error = errors.describe(error)
    me.facts.ended = me.facts.ended or monotonic()


def _own_rank() -> Rank | None:
    """A child that C code has forked still has its parent's `rank.current`."""
    return rank.current if rank.current and rank.current.facts.pid == os.getpid() else None


def _after_script(action: Callable[[Rank], None]) -> None:
    """No script is left to catch what a signal handler raises now, as torch's for SIGCHLD does."""
    for _ in range(2):
        try:
            if (me := _own_rank()) and get_ident() == me.main:
                action(me)
            break
        except Exception:
            continue


def _before_joining_threads(me: Rank) -> None:
    """multiprocessing calls it too, at the end of a child's function."""
    if me.lock.acquire(timeout=rank.BEAT):
        try:
            _note_end(me)
            me.write(wakes_parent=True)
        finally:
            me.lock.release()


def _at_exit(me: Rank) -> None:
    me.stop()
    _finish(me)


def _finish(me: Rank) -> None:
    _note_end(me)
    me.sample()
    me.facts.exiting, me.facts.held = True, ()
    me.write(wakes_parent=True)


class _Exit:
    """Stands in for `sys.exit` and its kin, where a caught exception can still be seen."""

    def __init__(self, module: str, name: str, original: Callable[..., object]) -> None:
        self.__module__ = module
        self.__name__ = self.__qualname__ = name
        self.__wrapped__ = original

    def __call__(self, *arguments: object, **named: object) -> object:
        code = next(iter([*arguments, *named.values()]), None)
        # A script that has saved for a requeue has not finished, so `train && publish` must stop.
        if self.__name__ == "_exit" and code == 0 and guarded(_is_unfinished):
            arguments, named, code = (UNFINISHED_STATUS,), {}, UNFINISHED_STATUS
        guarded(_exit_called, code, sys.exc_info()[1], self.__name__ == "_exit")
        try:
            return self.__wrapped__(*arguments, **named)
        except BaseException as error:
            hide_frame(error)
            raise

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def _exit_called(code: object, error: BaseException | None, at_once: bool) -> None:
    """Only a note: the script may catch its SystemExit, and the process's status will tell."""
    global _stale
    me = _own_rank()
    is_main = me is not None and get_ident() == me.main
    if not (me and (at_once or is_main) and me.lock.acquire(timeout=rank.BEAT)):
        return
    try:
        stack = frames.of_thread(get_ident())
        if frames.is_script(stack):
            _stale = id(getattr(sys, "last_value", None))
        status = int(code) % 256 if isinstance(code, int) else int(code is not None)
        # multiprocessing exits a second time, and knows less than the first call.
        is_relayed = bool(stack) and "/multiprocessing/" in stack[0][0]
        # With `threading` the script's end is noted exactly. Else only the stack can tell.
        has_ended = me.facts.ended if "threading" in rank.libraries else not frames.is_script(stack)
        if not (is_relayed and me.facts.exit and me.facts.exit.status == status):
            me.facts.exit = Exit(
                status,
                monotonic(),
                stack=() if is_relayed else frames.as_frames(frames.shorten(stack)),
                error=errors.describe(error) if isinstance(error, Exception) else (),
                is_late=is_main and not is_relayed and bool(has_ended),
            )
        if at_once:
            _finish(me)
        else:
            me.write()
    finally:
        me.lock.release()


def _is_unfinished() -> bool:
    """Whether this process runs below a wrapper, and its script has been told to save."""
    me = _own_rank()
    return me is not None and os.path.exists(f"{rank.folder}/{me.name}{UNFINISHED_SUFFIX}")


def _exit_as_unfinished() -> None:
    """After a save, `train && publish` must stop, so the process exits with 143 instead of 0.

    Python must still shut down in full, which flushes open files. The status is therefore replaced
    by an exit handler of the C library, which runs after that.
    """
    if not _is_unfinished() or getattr(sys, "last_value", None):
        return
    import ctypes

    libc = ctypes.CDLL(None)
    # In glibc an exit handler may call `exit`: the other handlers still run, and its status wins.
    leave = libc.exit if hasattr(libc, "gnu_get_libc_version") else libc._exit
    libc["__cxa_atexit"](leave, ctypes.c_void_p(UNFINISHED_STATUS), None)
