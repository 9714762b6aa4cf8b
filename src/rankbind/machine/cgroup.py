"""A process's cpuset and CPU quota, under cgroup v1 or v2."""

from __future__ import annotations

from ..base import files
from ..base.text import whole_number
from .cpus import read_set


class Cgroups:
    def __init__(self, root: str = "", pid: int | str = "self") -> None:
        self._root = root
        self._paths: dict[str, str] = {}  # by controller; "" is version 2
        for line in (files.read(f"{root}/proc/{pid}/cgroup") or "").splitlines():
            controllers, _, path = line.partition(":")[2].partition(":")
            self._paths.update(dict.fromkeys(controllers.split(","), path))
        if not self._paths and (path := files.read(f"{root}/proc/{pid}/cpuset") or ""):
            self._paths = {"": path, "cpuset": path}
        self._mounts: dict[str, str] = {}
        for line in (files.read(f"{root}/proc/mounts") or "").splitlines():
            words = line.split() if " cgroup" in line else []
            if len(words) > 3 and words[2] in ("cgroup", "cgroup2"):
                controllers = "" if words[2] == "cgroup2" else words[3]
                self._mounts.update(dict.fromkeys(controllers.split(","), words[1]))

    def folders(self, controller: str) -> list[str]:
        """The process's cgroup and its ancestors. A container sees only the last of them."""
        key = controller if controller in self._mounts and controller in self._paths else ""
        if key not in self._paths:
            return []
        mount = self._root + self._mounts.get(key, "/sys/fs/cgroup")
        parts = [part for part in self._paths[key].split("/") if part not in ("", "..")]
        return ["/".join([mount, *parts[:depth]]) for depth in range(len(parts), -1, -1)]

    def cpuset(self, what: str) -> frozenset[int] | None:
        """`what` is "cpus" or "mems"."""
        for folder in self.folders("cpuset"):
            for name in (f"cpuset.{what}.effective", f"cpuset.{what}", f"cpuset.effective_{what}"):
                if found := read_set(folder, name):
                    return found
        return None

    def quota(self) -> tuple[float, str] | None:
        """The tightest quota in CPUs, and the cgroup that sets it."""
        quotas = []
        for folder in self.folders("cpu"):
            words = (files.read(f"{folder}/cpu.max") or "").split()
            words = words or [
                files.read(f"{folder}/cpu.cfs_{n}_us") or "" for n in ("quota", "period")
            ]
            allowed, period = whole_number(words[0]), whole_number(words[-1])
            if allowed and period:
                quotas.append((allowed / period, folder))
        return min(quotas, default=None)


def throttling(cgroup: str) -> tuple[int, int]:
    """How many periods of the CPU quota have passed, and in how many the quota ran out."""
    table = files.table(files.read(f"{cgroup}/cpu.stat"), " ")
    return int(table.get("nr_periods", 0)), int(table.get("nr_throttled", 0))
