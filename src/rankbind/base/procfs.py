"""Facts about processes, from /proc. A process may be gone or unreadable at any moment.

Where a function takes `int | str`, it also takes "self", or "PID/task/TID" for a thread.
"""

from __future__ import annotations

import os

from . import files
from .hints import Iterable, Iterator

SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish", "ash"})
_ESTABLISHED = "01"
_LOOPBACK = "0100007F"  # 127.0.0.1, also at the end of an IPv6 address


def processes() -> list[int]:
    return files.numbered("/proc")


def stat(pid: int | str) -> list[str]:
    """The fields of /proc/PID/stat after the name, which may itself hold anything."""
    return (files.read(f"/proc/{pid}/stat") or "").rpartition(")")[2].split()


def status(pid: int | str) -> dict[str, str]:
    return files.table(files.read(f"/proc/{pid}/status"))


def sizes(pid: int | str, file: str) -> dict[str, int]:
    """The fields of a process's file, such as `status`, that are in kB, as bytes."""
    return in_bytes(files.read(f"/proc/{pid}/{file}"))


def in_bytes(text: str | None) -> dict[str, int]:
    table = files.table(text).items()
    return {key: int(value.split()[0]) << 10 for key, value in table if value.endswith(" kB")}


def cpu_seconds(pids: Iterable[int]) -> float:
    """This includes the children that each process has reaped."""
    return sum(int(ticks) for pid in pids for ticks in stat(pid)[11:15]) / os.sysconf("SC_CLK_TCK")


def schedule(pid: int | str) -> tuple[float, float]:
    """For how many seconds a thread has run, and waited for a CPU."""
    if words := (files.read(f"/proc/{pid}/schedstat") or "").split():
        return int(words[0]) / 1e9, int(words[1]) / 1e9
    return sum(map(int, stat(pid)[11:13])) / os.sysconf("SC_CLK_TCK"), 0.0


def transferred(pid: int | str) -> int:
    """The bytes that it has read and written."""
    table = files.table(files.read(f"/proc/{pid}/io"))
    return int(table.get("rchar", 0)) + int(table.get("wchar", 0))


def sleeps_in(pid: int) -> str:
    """The kernel's function in which it waits."""
    return files.read(f"/proc/{pid}/wchan") or ""


def innermost_id(pid: int | str) -> int:
    """What a process or thread calls itself, in its own pid namespace."""
    ids = status(pid).get("NSpid", "").split()
    return int(ids[-1] if ids else str(pid).rpartition("/")[2])


def root(pid: int) -> str:
    """A path to the process's own /, which may be a container's. Empty if we may not go there."""
    return f"/proc/{pid}/root" if os.path.isdir(f"/proc/{pid}/root") else ""


def state(pid: int | str) -> str:
    """The kernel's letter, such as R, S, D or T; empty once the process has ended."""
    return "".join(stat(pid)[:1]).strip("ZX")


def is_running(pid: int) -> bool:
    return bool(state(pid))


def signal_set(pid: int | str, field: str) -> set[int]:
    """The signals in one of the masks of /proc/PID/status, such as SigCgt or ShdPnd."""
    mask = int(status(pid).get(field, "0"), 16)
    return {bit + 1 for bit in range(mask.bit_length()) if mask >> bit & 1}


def catches(pid: int, number: int) -> bool:
    """Whether the process has a handler for this signal."""
    return number in signal_set(pid, "SigCgt")


def owner(pid: int) -> int | None:
    try:
        return os.stat(f"/proc/{pid}").st_uid
    except OSError:
        return None


def executable(pid: int) -> str:
    return files.link(f"/proc/{pid}/exe")


def is_python(pid: int) -> bool:
    return os.path.basename(executable(pid)).startswith("python")


def maps(pid: int | str) -> str:
    return files.read(f"/proc/{pid}/maps", 1 << 26) or ""


def libraries(pid: int | str, part: str) -> set[str]:
    """The paths of the mapped files that have `part` in their names."""
    return {line.split(None, 5)[-1] for line in maps(pid).splitlines() if part in line}


def open_files(pid: int | str = "self") -> dict[int, str]:
    """What each descriptor leads to: a path, or a name such as `socket:[4711]`."""
    return {number: files.link(f"/proc/{pid}/fd/{number}") for number in descriptors(pid)}


def descriptor_info(pid: int, descriptor: int) -> dict[str, str]:
    return files.table(files.read(f"/proc/{pid}/fdinfo/{descriptor}"))


def connections_to(port: int) -> dict[str, bool]:
    """This host's TCP sockets that are connected to the port, and whether each uses loopback."""
    tables = (files.read(f"/proc/net/{name}") or "" for name in ("tcp", "tcp6"))
    rows = (line.split() for table in tables for line in table.splitlines()[1:])
    return {
        f"socket:[{row[9]}]": f"{_LOOPBACK}:" in row[2]
        for row in rows
        if row[2].endswith(f":{port:04X}") and row[3] == _ESTABLISHED
    }


def rename_self(new_name: str) -> None:
    with open("/proc/self/comm", "w") as file:
        file.write(new_name)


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


def working_folder(pid: int) -> str:
    return files.link(f"/proc/{pid}/cwd")


def affinity(pid: int) -> frozenset[int]:
    """The CPUs of a process or thread; empty if unknown, as it is off Linux."""
    try:
        return frozenset(os.sched_getaffinity(pid))
    except (OSError, AttributeError):
        return frozenset()


def threads(pid: int | str) -> list[int]:
    return files.numbered(f"/proc/{pid}/task")


def ancestors(pid: int) -> Iterator[int]:
    """Its parent, then that process's parent, and so on."""
    while pid := parent(pid):
        yield pid


def children_by_parent() -> dict[int, list[int]]:
    children: dict[int, list[int]] = {}
    for pid in processes():
        children.setdefault(parent(pid), []).append(pid)
    return children


def descendants(pids: Iterable[int], children: dict[int, list[int]]) -> list[int]:
    found = [child for pid in pids for child in children.get(pid, ())]
    for pid in found:
        found += children.get(pid, ())
    return found


def below(pid: int) -> list[int]:
    """One process's descendants. Where the kernel lists children, this scans no other process."""
    if not os.path.exists(f"/proc/{pid}/task/{pid}/children"):
        return descendants([pid], children_by_parent())
    found = [pid]
    for member in found:
        for thread in threads(member):
            found += map(int, (files.read(f"/proc/{member}/task/{thread}/children") or "").split())
    return found[1:]


def descriptors(pid: int | str = "self") -> list[int]:
    return files.numbered(f"/proc/{pid}/fd")
