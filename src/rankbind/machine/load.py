"""`--machine PATH`: tell a snapshot, an hwloc file and a copied tree apart."""

from __future__ import annotations

import os

from ..base import files, procfs
from ..base.errors import RankbindError
from . import hwloc, snapshot, sysfs
from .model import Machine, check_size

MAX_MEGABYTES = 64  # the largest real file known to us has 0.3
_ARCHIVES = (".gz", ".bz2", ".xz", ".zst", ".tar", ".tgz", ".zip")


def load(path: str | None, details: bool = False) -> Machine:
    """Without a path, reads the part of this machine that this process may use."""
    if path is None or os.path.realpath(path) == "/":
        machine = sysfs.read(details=details)
        return machine._replace(
            allowed_cpus=procfs.affinity(0) & machine.cpus or machine.allowed_cpus
        )
    machine = sysfs.read(path.rstrip("/")) if os.path.isdir(path) else _from_file(path)
    check_size(len(machine.numa), len(machine.devices) + len(machine.nics))
    return machine


def _from_file(path: str) -> Machine:
    if path.endswith(_ARCHIVES):
        raise RankbindError(f"{path} is an archive", "unpack it first")
    text = files.read_user_text(path, MAX_MEGABYTES).strip()
    if text.startswith("```"):  # copied out of a ticket
        text = text.partition("\n")[2].removesuffix("```").strip()
    try:
        if text.startswith("<"):
            return hwloc.parse(text)
        if text.startswith(("{", "[")):
            return snapshot.parse(text)
        raise RankbindError("it is neither a snapshot nor hwloc XML" if text else "it is empty")
    except RankbindError as error:
        fix = error.fix or "make a new file with `rankbind snapshot` or `lstopo FILE.xml`"
        raise RankbindError(f"{path}: {error.message}", fix) from None
