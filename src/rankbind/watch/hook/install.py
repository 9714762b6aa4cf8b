"""Every Python below a watched command begins here, and the table of probes.

One that has its ancestor's rank is a *helper*, such as a loader worker. Its probes stay idle.
"""

from __future__ import annotations

import os
import sys
from time import monotonic

from . import (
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
from .store import start_time

_RESULTS = "trainer.connectors.logger_connector.result"
# What to do once a module has been imported. A new library is one more row.
_PROBES = {
    "threading": endings.attach_to_threads,
    "torch.distributed.distributed_c10d": probe_calls.attach,
    "torch.cuda.graphs": probe_calls.attach_to_graphs,
    f"lightning.pytorch.{_RESULTS}": probe_lightning.attach,
    f"pytorch_lightning.{_RESULTS}": probe_lightning.attach,
    "jax._src.distributed": probe_jax.attach,
    "mpi4py.MPI": probe_bytecode.attach_to_mpi,
}
_OWNER = "_RANKBIND_WATCHED"
_IDENTITY = ("RANK", "LOCAL_RANK", "TORCHELASTIC_ERROR_FILE")


def install(folder: str) -> None:
    if rank.folder:
        return
    rank.folder = folder
    identity = ":".join([os.environ.get(name, "") for name in _IDENTITY])
    rank.owner, _, owners_identity = os.environ.get(_OWNER, "").partition(" ")
    rank.is_watched = not os.path.exists(f"{folder}/restarts-only")
    rank.samplers.append(endings.sample)
    if rank.is_watched:
        rank.samplers.append(probe_bytecode.sample)
    is_new = owners_identity != identity or not os.path.exists(f"{folder}/{rank.owner}.rank")
    if is_new or rank.owner == f"{os.getpid()}-{start_time()}":  # the same name after an exec
        os.environ[_OWNER] = f"{rank.become_rank().name} {identity}"
    endings.attach()
    os.register_at_fork(
        before=lambda: patching.guarded(_before_fork),
        after_in_child=lambda: patching.guarded(rank.become_helper),
    )
    patching.on_import(_imported)
    for probe in (probe_steps, probe_loader, probe_settings, probe_setup, probe_files):
        probe.install()
    for name in [name for name in _PROBES if name in sys.modules]:
        _imported(name)


def _imported(name: str) -> None:
    if rank.current:
        rank.current.facts["imported_at"] = monotonic()
    if name == "site":  # which is still running when we are installed
        endings.attach_to_builtins()
    if attach := _PROBES.pop(name, None):
        rank.libraries.append(name.partition(".")[0])
        attach(sys.modules[name])


def _before_fork() -> None:
    """Python 3.12 warns of a fork beside threads. It must not for the sake of ours alone."""
    if sys.version_info >= (3, 12) and rank.current and len(os.listdir("/proc/self/task")) == 2:
        import warnings

        warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)
