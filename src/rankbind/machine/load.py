"""`--machine PATH`: tell a snapshot, an hwloc file and a copied tree apart."""

from __future__ import annotations

import os

from ..base import files, procfs
from ..base.errors import RankbindError
from . import sysfs
from .model import Machine

MAX_MEGABYTES = 64  # the largest real file known to us has 0.3
MAX_NUMA_NODES = 4096
MAX_DEVICES = 4096


def load(path: str | None) -> Machine:
    """Without a path: this machine, as far as this process may use it."""
    if path is None or os.path.realpath(path) == "/":
        machine = sysfs.read()
        return machine._replace(
            allowed_cpus=procfs.affinity(0) & machine.cpus or machine.allowed_cpus
        )
    machine = sysfs.read(path.rstrip("/")) if os.path.isdir(path) else _from_file(path)
    if len(machine.numa) > MAX_NUMA_NODES or len(machine.devices) + len(machine.nics) > MAX_DEVICES:
        raise RankbindError(
            f"{path} exceeds the limits of {MAX_NUMA_NODES} NUMA nodes and {MAX_DEVICES} devices"
        )
    return machine


def _from_file(path: str) -> Machine:
    text = files.read_user_text(path, MAX_MEGABYTES).strip()
    if text.startswith("```"):  # copied out of a ticket
        text = text.partition("\n")[2].removesuffix("```").strip()
    if text.startswith("<"):
        from . import hwloc

        return hwloc.parse(text, path)
    if text.startswith(("{", "[")):
        from . import snapshot

        return snapshot.parse(text, path)
    what = "is neither a snapshot nor hwloc XML" if text else "is empty"
    packed = path.endswith((".gz", ".bz2", ".xz", ".zst", ".tar", ".tgz", ".zip"))
    raise RankbindError(
        f"{path} {what}",
        "unpack it first" if packed else "make one with `rankbind snapshot` or `lstopo FILE.xml`",
    )
