"""Small operations on processes, any of which may be gone."""

from __future__ import annotations

import os

from ..base import procfs
from ..base.hints import TYPE_CHECKING, Callable, Collection

if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # `signal` itself would import enum, which is slow

__all__ = ["signal"]

_PR_SET_CHILD_SUBREAPER = 36


def send(pid: int, number: int) -> bool:
    """Signal a process, or a process group if `pid` is negative. False if it does not exist."""
    try:
        os.kill(pid, number)
    except OSError:
        return False
    return True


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
    """Signal these processes, the process groups that they lead, and all their descendants."""
    below = procfs.descendants(roots, procfs.children_by_parent()) if roots else []
    for pid in (*roots, *(-root for root in roots), *below):
        send(pid, number)


def own_children() -> set[int]:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # quicker than reading /proc
    except (ChildProcessError, AttributeError):
        return set()
    return set(procfs.children_by_parent().get(os.getpid(), ()))


def adopt_orphans() -> None:
    """Make the ranks' orphans our children instead of init's. This works only on Linux."""
    try:
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    except (ImportError, OSError, AttributeError):
        pass  # most orphans are still found through the ranks' process groups


def fork_helper(work: Callable[[], object], keep: Collection[int]) -> int:
    """Run `work` in a fork that only SIGKILL can end. It closes all descriptors except `keep`."""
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
    """Whether any of our ancestors is running or waiting for a CPU, and so may be about to act."""
    return any(
        procfs.state(f"{pid}/task/{thread}") in ("R", "D")
        for pid in procfs.ancestors(os.getpid())
        for thread in procfs.threads(pid)
    )
