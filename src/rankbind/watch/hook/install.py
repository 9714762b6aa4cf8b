"""Every Python below a watched command begins here, and the table of probes.

A process with the same rank as its ancestor, such as a loader worker, is an idle *helper*.
"""

from __future__ import annotations

import os
import sys
from time import monotonic

from . import (
    device,
    endings,
    patching,
    probe_bytecode,
    probe_calls,
    probe_files,
    probe_jax,
    probe_lightning,
    probe_loader,
    probe_settings,
    probe_setup,
    probe_steps,
    rank,
)
from .hints import Any
from .store import start_time

# Each has an `install`, which says what to do when its library is imported.
_PROBES = (
    endings, probe_bytecode, device, probe_calls, probe_steps, probe_loader, probe_lightning,
    probe_jax, probe_settings, probe_setup, probe_files,
)  # fmt: skip
_LIBRARIES = {
    "threading": "threading",
    "torch.distributed.distributed_c10d": "torch",
    "jax._src.distributed": "jax",
    "mpi4py.MPI": "mpi4py",
}
_FORK_WARNING = "This process .* is multi-threaded"
_OWNER = "_RANKBIND_WATCHED"
_IDENTITY = ("RANK", "LOCAL_RANK", "TORCHELASTIC_ERROR_FILE")


def install(folder: str) -> None:
    if rank.folder:
        return
    rank.folder = folder
    identity = ":".join([os.environ.get(name, "") for name in _IDENTITY])
    rank.owner, _, owners_identity = os.environ.get(_OWNER, "").partition(" ")
    is_new = owners_identity != identity or not os.path.exists(f"{folder}/{rank.owner}.rank")
    if is_new or rank.owner == f"{os.getpid()}-{start_time()}":  # the same name after an exec
        os.environ[_OWNER] = f"{rank.become_rank().name} {identity}"
    os.register_at_fork(
        before=lambda: patching.guarded(_before_fork),
        after_in_child=lambda: patching.guarded(rank.become_helper),
    )
    patching.on_import(_imported)
    for probe in _PROBES:
        probe.install()
    rank.libraries += [library for name, library in _LIBRARIES.items() if name in sys.modules]


def _imported(name: str) -> None:
    if rank.current:
        rank.current.facts.imported_at = monotonic()
    if name == "site":  # which is still running when we are installed
        endings.attach_to_builtins()
    if name in _LIBRARIES and _LIBRARIES[name] not in rank.libraries:
        rank.libraries.append(_LIBRARIES[name])


def _before_fork() -> None:
    """From 3.12, Python warns of a fork beside threads. It should, unless ours is the only one."""
    if sys.version_info < (3, 12) or not rank.current:
        return
    import warnings

    filters: Any = warnings.filters
    filters[:] = [row for row in filters if getattr(row[1], "pattern", "") != _FORK_WARNING]
    if len(os.listdir("/proc/self/task")) == 2:
        warnings.filterwarnings("ignore", _FORK_WARNING, DeprecationWarning)
