"""Finds the processes and threads that the hook names, also across pid namespaces."""

from __future__ import annotations

from ...base import procfs
from ...base.text import whole_number
from ..evidence import ENDED, RUNNING, STOPPED


def name_of(pid: int) -> str:
    """The name of the process's file in the hook's folder."""
    return f"{procfs.innermost_id(pid)}-{procfs.start_time(pid)}"


def locate(name: str, ancestor: int) -> int | None:
    """The pid of the process that has a file of this name."""
    own_pid = whole_number(name.partition("-")[0])
    if own_pid and name_of(own_pid) == name:
        return own_pid
    return next((pid for pid in procfs.below(ancestor) if name_of(pid) == name), None)


def state_of(pid: int) -> str:
    letter = "".join(procfs.stat(pid)[:1])
    return ENDED if letter in ("Z", "X") else STOPPED if letter in ("T", "t") else RUNNING


def find_thread(pid: int, own_id: int) -> int | None:
    threads = procfs.threads(pid)
    return next((t for t in threads if procfs.innermost_id(f"{pid}/task/{t}") == own_id), None)
