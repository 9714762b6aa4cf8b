"""Facts about other processes. Any of them may be gone or unreadable."""

from __future__ import annotations

import os

from . import files
from .records import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish", "ash"})


def stat(pid: int | str) -> list[str]:
    """The fields of /proc/PID/stat after the name, which may itself hold anything."""
    return (files.read(f"/proc/{pid}/stat") or "").rpartition(")")[2].split()


def parent(pid: int) -> int:
    fields = stat(pid)
    return int(fields[1]) if fields else 0


def start_time(pid: int) -> str:
    return "".join(stat(pid)[19:20])


def name(pid: int) -> str:
    return files.read(f"/proc/{pid}/comm") or ""


def command(pid: int) -> list[str]:
    text = files.read(f"/proc/{pid}/cmdline")
    return text.split("\0") if text else []


def environ(pid: int | str) -> dict[str, str] | None:
    """The variables that the process was started with."""
    text = files.read(f"/proc/{pid}/environ")
    if text is None:
        return None
    return {key: value for key, _, value in (entry.partition("=") for entry in text.split("\0"))}


def affinity(pid: int) -> frozenset[int]:
    """The CPUs of a process or thread; empty if unknown, as it is off Linux."""
    try:
        return frozenset(os.sched_getaffinity(pid))
    except (OSError, AttributeError):
        return frozenset()


def threads(pid: int | str) -> list[int]:
    return files.numbered(f"/proc/{pid}/task")


def ancestors(pid: int) -> Iterator[int]:
    """Nearest first."""
    while pid := parent(pid):
        yield pid


def children_by_parent() -> dict[int, list[int]]:
    children: dict[int, list[int]] = {}
    for pid in files.numbered("/proc"):
        children.setdefault(parent(pid), []).append(pid)
    return children


def descendants(pids: Iterable[int], children: dict[int, list[int]]) -> list[int]:
    found = [child for pid in pids for child in children.get(pid, ())]
    for pid in found:
        found += children.get(pid, ())
    return found


def descriptors(pid: int | str = "self") -> list[int]:
    return files.numbered(f"/proc/{pid}/fd")
