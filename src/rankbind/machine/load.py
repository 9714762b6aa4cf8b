"""`--machine PATH`: tell a snapshot, an hwloc file and a copied tree apart."""

from __future__ import annotations

import os

from ..base import files, procfs
from ..base.errors import RankbindError
from . import sysfs
from .model import Machine, check_size

MAX_MEGABYTES = 64  # the largest real file known to us has 0.3


def load(path: str | None, details: bool = False) -> Machine:
    """Without a path, reads the part of this machine that this process may use."""
    if path is None or os.path.realpath(path) == "/":
        machine = sysfs.read(details=details)
        return machine._replace(
            allowed_cpus=procfs.affinity(0) & machine.cpus or machine.allowed_cpus
        )
    machine = sysfs.read(path.rstrip("/")) if os.path.isdir(path) else _from_file(path)
    try:
        check_size(len(machine.numa), len(machine.devices) + len(machine.nics))
    except RankbindError as error:
        raise RankbindError(f"{path}: {error.message}") from None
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
