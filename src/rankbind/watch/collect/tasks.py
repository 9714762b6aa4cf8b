"""Processes and threads in /proc, also across pid namespaces. Any of them may be gone."""

from __future__ import annotations

import os

from ...base import files, procfs
from ...base.text import whole_number
from ..evidence import ENDED, RUNNING, STOPPED


def innermost_id(task: int | str) -> int:
    """What a process or thread calls itself, in its own pid namespace."""
    ids = procfs.status(task).get("NSpid", "").split()
    return int(ids[-1] if ids else str(task).rpartition("/")[2])


def name_of(pid: int) -> str:
    """The name of the process's file in the hook's folder."""
    return f"{innermost_id(pid)}-{procfs.start_time(pid)}"


def descendants(pid: int) -> list[int]:
    """Where the kernel lists each thread's children, this needs no scan of all processes."""
    if not os.path.exists(f"/proc/{pid}/task/{pid}/children"):
        return procfs.descendants([pid], procfs.children_by_parent())
    found = [pid]
    for parent in found:
        for thread in procfs.threads(parent):
            found += map(int, (files.read(f"/proc/{parent}/task/{thread}/children") or "").split())
    return found[1:]


def locate(name: str, ancestor: int) -> int | None:
    """The pid of the process that has a file of this name."""
    own_pid = whole_number(name.partition("-")[0])
    if own_pid and name_of(own_pid) == name:
        return own_pid
    return next((pid for pid in descendants(ancestor) if name_of(pid) == name), None)


def letter(task: int | str) -> str:
    return "".join(procfs.stat(task)[:1])


def state_of(pid: int) -> str:
    now = letter(pid)
    return ENDED if now in ("Z", "X") else STOPPED if now in ("T", "t") else RUNNING


def find_thread(pid: int, own_id: int) -> int | None:
    return next((t for t in procfs.threads(pid) if innermost_id(f"{pid}/task/{t}") == own_id), None)


def schedule(task: int | str) -> tuple[float, float]:
    """For how many seconds a thread has run, and waited for a CPU."""
    if words := (files.read(f"/proc/{task}/schedstat") or "").split():
        return int(words[0]) / 1e9, int(words[1]) / 1e9
    return sum(map(int, procfs.stat(task)[11:13])) / os.sysconf("SC_CLK_TCK"), 0.0


def is_python(pid: int) -> bool:
    return os.path.basename(procfs.executable(pid)).startswith("python")
