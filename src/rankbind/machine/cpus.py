"""Cores, caches, sockets and NUMA nodes from sysfs, in as few reads as there are cores."""

from __future__ import annotations

import os

from ..base import cpulist, files
from ..base.errors import RankbindError
from ..base.text import whole_number
from .model import Core, Numa


def read_set(folder: str, list_name: str, mask_name: str = "") -> frozenset[int] | None:
    """A set of CPUs, from a file with a list or, on older kernels, one with a hex mask."""
    path, parse = f"{folder}/{list_name}", cpulist.parse_list
    text = files.read(path)
    if text is None and mask_name:
        path, parse = f"{folder}/{mask_name}", cpulist.parse_mask
        text = files.read(path)
    try:
        return None if text is None else parse(text)
    except RankbindError as error:
        raise RankbindError(f"{path}: {error.message}") from None


def read_numa(root: str) -> tuple[tuple[Numa, ...], dict[int, int]]:
    """The NUMA nodes, and the NUMA node of each CPU. A kernel without NUMA lists none."""
    folder = f"{root}/sys/devices/system/node"
    ids = files.numbered(folder, "node")
    with_memory = read_set(folder, "has_memory")
    found = []
    numa_of: dict[int, int] = {}
    for numa in ids:
        for cpu in read_set(f"{folder}/node{numa}", "cpulist", "cpumap") or ():
            numa_of.setdefault(cpu, numa)
        row = list(map(whole_number, (files.read(f"{folder}/node{numa}/distance") or "").split()))
        distances = {other: far for other, far in zip(ids, row, strict=False) if far}
        has_memory = with_memory is None or numa in with_memory
        found.append(Numa(numa, has_memory, distances if len(row) == len(ids) else {}))
    return tuple(found), numa_of


def _online(folder: str, numa_of: dict[int, int], cpuset: frozenset[int]) -> frozenset[int]:
    """The online CPUs. LXCFS fakes `online` in a container, so other sources are checked too."""
    listed = frozenset(files.numbered(folder, "cpu"))
    stated = read_set(folder, "online") or frozenset()
    online = set(stated & listed if listed else stated)
    for cpu in listed - online:
        if (
            (not stated or not numa_of or cpu in numa_of)
            and os.path.isdir(f"{folder}/cpu{cpu}/topology")
            and files.read(f"{folder}/cpu{cpu}/online") != "0"
        ):
            online.add(cpu)
    if online and max(online) == len(online) - 1:  # LXCFS counts from 0, and may hide folders
        online |= cpuset.intersection(numa_of) - listed
    return frozenset(online)


def read_cores(root: str, numa_of: dict[int, int], cpuset: frozenset[int]) -> tuple[Core, ...]:
    folder = f"{root}/sys/devices/system/cpu"
    online = _online(folder, numa_of, cpuset)
    if not online:
        raise RankbindError(
            f"{folder} lists no CPU", "pass a folder that stands for / and holds a copy of /sys"
        )
    efficient = read_set(f"{root}/sys/devices/cpu_atom", "cpus") or frozenset()
    socket_of: dict[int, int] = {}
    l3_of: dict[int, int] = {}
    has_l3 = True
    seen: set[int] = set()
    cores = []
    for cpu in sorted(online):
        if cpu in seen:
            continue
        topology = f"{folder}/cpu{cpu}/topology"
        siblings = read_set(topology, "thread_siblings_list", "thread_siblings")
        siblings = siblings or read_set(topology, "core_cpus_list") or frozenset()
        threads = tuple(sorted((siblings & online) - seen | {cpu}))
        seen.update(threads)
        if cpu not in socket_of:
            socket = whole_number(files.read(f"{topology}/physical_package_id") or "") or 0
            mates = read_set(topology, "core_siblings_list")
            mates = mates or read_set(topology, "package_cpus_list")
            socket_of.update(dict.fromkeys([cpu, *(mates or ())], socket))
        if has_l3 and cpu not in l3_of:
            group = _read_l3(f"{folder}/cpu{cpu}/cache")
            has_l3 = bool(group or l3_of)
            l3_of.update(dict.fromkeys(group, cpu))
        numa = numa_of.get(cpu) if numa_of else 0
        cores.append(Core(threads, numa, socket_of[cpu], l3_of.get(cpu, -1), cpu in efficient))
    return tuple(cores)


def _read_l3(folder: str) -> frozenset[int]:
    for index in (3, 2, 4, 1, 0):
        if files.read(f"{folder}/index{index}/level") == "3":
            group = read_set(f"{folder}/index{index}", "shared_cpu_list", "shared_cpu_map")
            return group or frozenset()
    return frozenset()
