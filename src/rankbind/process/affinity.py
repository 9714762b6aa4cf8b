"""Binding this process's threads to CPUs, and sizing the pools that already exist."""

from __future__ import annotations

import os
import sys

from ..base import procfs
from ..base.cpulist import format_list
from ..base.errors import RankbindError


def inherited() -> frozenset[int]:
    """The CPUs that we started with. With OMP_PROC_BIND, importing torch splits them by thread.

    A thread with all of the main thread's CPUs and more is ignored: a runtime has widened its mask.
    """
    main = procfs.affinity(0)
    others = map(procfs.affinity, procfs.threads("self"))
    return main.union(*(mask for mask in others if not mask > main))


def bind(cpus: frozenset[int]) -> None:
    """Move every thread, since the call moves only one, then read the result back."""
    done: set[int] = set()
    try:
        os.sched_setaffinity(0, cpus)
        # A thread that we have not reached yet may start another, so go on until none is new.
        for _ in range(100):
            if not (threads := set(procfs.threads("self")) - done):
                break
            for thread in threads:
                try:
                    os.sched_setaffinity(thread, cpus)
                except ProcessLookupError:
                    continue
            done |= threads
    except OSError as error:
        raise RankbindError(
            f"the kernel refused CPUs {format_list(cpus)}: {error.strerror}"
        ) from None
    got = procfs.affinity(0)
    if got != cpus:  # a cpuset trims a request without a word
        raise RankbindError(f"asked for CPUs {format_list(cpus)}, but got {format_list(got)}")


def resize_pools(threads: int) -> None:
    """Libraries that are loaded already have read OMP_NUM_THREADS, so tell them directly."""
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(threads)
    if any(name in sys.modules for name in ("numpy", "torch")):
        try:
            from threadpoolctl import threadpool_limits
        except ImportError:
            return
        threadpool_limits(threads)
