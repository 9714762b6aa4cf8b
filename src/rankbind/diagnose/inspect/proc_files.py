"""Reading a running rank from /proc. Anything may vanish between two reads."""

from __future__ import annotations

import re
from collections import Counter

from ...base import cpulist, files, procfs
from ...base.records import Record
from ...machine.model import Device, Machine
from ...machine.pci import Bus
from ...machine.vendors import VENDORS
from ...process.memory import policy_in
from ...watch.collect import tasks

_DEVICE_NODES = [(vendor.name, node) for vendor in VENDORS for node in vendor.device_nodes]
_PREFIXES = "|".join(re.escape(node.prefix) for _, node in _DEVICE_NODES)
_DEVICE_PATH = re.compile(rf"({_PREFIXES})(\d+)$", re.MULTILINE)


class ThreadTime(Record):
    ran: float  # seconds
    waited: float  # for a CPU


def thread_times(pid: int) -> dict[int, ThreadTime]:
    """Of each thread, since its start."""
    return {t: ThreadTime(*tasks.schedule(f"{pid}/task/{t}")) for t in procfs.threads(pid)}


def memory(pid: int, with_pages: bool) -> tuple[dict[int, int], frozenset[int]]:
    """Private resident bytes by NUMA node, and the NUMA nodes of a strict policy."""
    lines = (
        files.read(f"/proc/{pid}/numa_maps", 1 << 26 if with_pages else 128) or ""
    ).splitlines()
    pages: Counter[int] = Counter()
    for line in lines if with_pages else ():
        size = re.search(r" kernelpagesize_kB=(\d+)$", line)
        if size and " anon=" in line:
            for numa, count in re.findall(r" N(\d+)=(\d+)", line):
                pages[int(numa)] += int(count) * int(size[1]) << 10
    policy = policy_in("".join(lines[:1]))
    strict = policy.startswith("bind")
    return dict(pages), cpulist.parse_list(policy.partition(":")[2] if strict else "")


def numa_memory(machine: Machine) -> tuple[dict[int, int], dict[int, int]]:
    """Each NUMA node's bytes in all, and those that are free or only cache."""
    total, available = {}, {}
    for numa in machine.numa:
        text = files.read(f"/sys/devices/system/node/node{numa.id}/meminfo") or ""
        sizes = {name: int(size) << 10 for name, size in re.findall(r"(\S+): +(\d+) kB", text)}
        if sizes.get("MemTotal"):
            total[numa.id] = sizes["MemTotal"]
            available[numa.id] = sum(
                sizes.get(name, 0) for name in ("MemFree", "Active(file)", "Inactive(file)")
            )
    return total, available


def open_devices(pid: int, maps: str, machine: Machine) -> list[Device]:
    """Runtimes open every visible device once, and the one that they use many times over."""
    links = procfs.open_files(pid).values()
    uses = Counter(_DEVICE_PATH.findall("\n".join([*links, maps])))
    most = max(uses.values(), default=0)
    devices = (
        _device(prefix, int(number), machine)
        for (prefix, number), n in uses.items()
        if 2 * n > most
    )
    return sorted(filter(None, devices), key=lambda device: device.order)


def _device(prefix: str, number: int, machine: Machine) -> Device | None:
    for vendor, node in _DEVICE_NODES:
        if node.prefix != prefix:
            continue
        own = [device for device in machine.devices if device.vendor == vendor]
        if node.sysfs_prefix:
            address = Bus("", machine.cores).address_behind(f"{node.sysfs_prefix}{number}/device")
            matches = [device for device in own if device.pci == address]
        else:
            matches = [device for device in own if device.number == number]
        if matches:
            return matches[0]
    return None


def mask_origin(pid: int) -> tuple[int, str]:
    """The ancestor whose doing the mask is, as id and name; 0 if nobody narrowed it."""
    mask, holder = procfs.affinity(pid), pid
    for ancestor in procfs.ancestors(pid):
        if procfs.affinity(ancestor) != mask:
            # A shell binds nobody, so there the child did it itself, as taskset does.
            origin = holder if procfs.name(ancestor) in procfs.SHELLS else ancestor
            return origin, procfs.name(origin)
        holder = ancestor
    return 0, ""
