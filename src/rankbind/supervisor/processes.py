"""Small acts on processes, any of which may be gone."""

from __future__ import annotations

import os

from ..base import files, procfs
from ..base.records import TYPE_CHECKING

if TYPE_CHECKING:
    import signal
    from collections.abc import Callable, Collection
else:
    import _signal as signal  # the wrapper module would load enum

__all__ = ["signal"]

_PR_SET_CHILD_SUBREAPER = 36


def send(pid: int, number: int) -> bool:
    """To a process, or to a group if `pid` is negative. False if there is none."""
    try:
        os.kill(pid, number)
    except OSError:
        return False
    return True


def signal_set(pid: int | str, field: str) -> set[int]:
    """One of the masks in /proc/PID/status."""
    mask = int(files.table(files.read(f"/proc/{pid}/status")).get(field, "0"), 16)
    return {bit + 1 for bit in range(mask.bit_length()) if mask >> bit & 1}


def catches(pid: int, number: int) -> bool:
    return number in signal_set(pid, "SigCgt")


def is_running(pid: int) -> bool:
    return procfs.stat(pid)[:1] not in ([], ["Z"], ["X"])


def group_of(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except OSError:
        return None


def session_of(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except OSError:
        return None


def signal_trees(roots: Collection[int], number: int) -> None:
    """These processes, the groups that they lead, and descendants that have left those."""
    below = procfs.descendants(roots, procfs.children_by_parent()) if roots else []
    for pid in (*roots, *(-root for root in roots), *below):
        send(pid, number)


def adopt_orphans() -> None:
    """Whatever a rank leaves behind becomes our child, and not init's. Only Linux can."""
    try:
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    except (ImportError, OSError, AttributeError):
        pass  # the ranks' process groups still tell of most


def fork_helper(work: Callable[[], object], keep: Collection[int]) -> int:
    """A copy of this process that only SIGKILL ends, with no open files but those to `keep`."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        if pid := os.fork():
            return pid
        try:
            os.setsid()
            # Launchers wait for their pipes and sockets to close.
            for descriptor in set(procfs.descriptors() or range(256)).difference(keep):
                os.closerange(descriptor, descriptor + 1)
            work()
        finally:
            os._exit(0)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


def is_launcher_busy() -> bool:
    """Whether an ancestor is at work, or waits for a CPU."""
    return any(
        procfs.stat(f"{pid}/task/{thread}")[:1] in (["R"], ["D"])
        for pid in procfs.ancestors(os.getpid())
        for thread in procfs.threads(pid)
    )
