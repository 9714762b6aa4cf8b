"""torch's DataLoader: how long the rank waits for it, and where its workers are.

A worker gets no thread. It writes its stack when the rank's parent asks with a signal. That would
cut a system call short, so only the thread of the worker's queue takes it, and only while idle.
Python then runs the handler in the main thread.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import faulthandler
import os
import sys
from _thread import get_ident
from time import monotonic

from . import frames, rank
from .facts_loader import Loader
from .patching import after_import, guarded, hide_from_compiler, wrap
from .store import STACK_SIGNAL, Store, start_time
from .timing import LOADER

TYPE_CHECKING = False

if TYPE_CHECKING:
    from typing import Any


def install() -> None:
    after_import("torch.utils.data.dataloader", _attach)


def _attach(module: Any) -> None:
    """The classes' own methods are timed, so an iterator keeps its type and its lifetime."""
    wrap(module.DataLoader, "__iter__", _enter, _leave)
    wrap(module._BaseDataLoaderIter, "__next__", _enter, _got_batch)
    wrap(module._utils.signal_handling, "_set_worker_signal_handlers", _become_worker)
    hide_from_compiler(sys.modules["torch"])


def _enter(*_: object) -> bool | None:
    me = rank.current
    return None if me is None else get_ident() == me.main and me.timing.enter(LOADER)


def _leave(is_timed: bool, _has_returned: bool) -> None:
    if is_timed and rank.current:
        rank.current.timing.leave()


def _got_batch(is_timed: bool, has_returned: bool) -> None:
    _leave(is_timed, has_returned)
    me = rank.current
    if me and has_returned:
        me.moves += 1
        if is_timed:
            me.facts["loader"] = Loader(me.facts.get("loader", Loader()).batches + 1)
            me.timing.step()


def _become_worker(*_: object) -> None:
    if rank.current:
        return
    name = f"{rank.owner}.{os.getpid()}-{start_time()}"
    store = Store(f"{rank.folder}/{name}.worker", rank.inherited_descriptor)

    def write_stack() -> None:
        store.write_beat([monotonic(), frames.text(frames.of_thread(get_ident()))])

    _signal.signal(STACK_SIGNAL, lambda *_: guarded(write_stack))
    _block()
    wrap(sys.modules["multiprocessing.queues"].Queue, "_start_thread", _take_signal_while_idle)
    faulthandler.register(_signal.SIGURG, store.descriptor)


def _take_signal_while_idle(arguments: tuple[Any, ...], _named: object) -> None:
    wrap(arguments[0]._notempty, "wait", _unblock, _block)


def _block(*_: object) -> None:
    """New threads inherit it."""
    _signal.pthread_sigmask(_signal.SIG_BLOCK, [STACK_SIGNAL])


def _unblock(*_: object) -> object:
    return _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [STACK_SIGNAL])
