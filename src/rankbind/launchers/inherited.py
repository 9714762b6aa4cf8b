"""What an earlier `run` or `init()` left in the environment, and when it no longer holds."""

from __future__ import annotations

import os

from ..base.fields import Fields
from ..base.records import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Mapping

VARIABLE = "RANKBIND_PLACED"

# If one of these changes, a new launcher stands between that placement and us.
_OUTER = (
    "SLURM_STEP_ID", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMIX_NAMESPACE", "PMIX_RANK",
    "PMI_RANK", "PMI_SIZE", "FLUX_JOB_ID", "PALS_APID", "HOROVOD_RANK", "JSM_NAMESPACE_RANK",
    "MV2_COMM_WORLD_RANK", "MVP_COMM_WORLD_RANK",
)  # fmt: skip
_INNER = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "TORCHELASTIC_RUN_ID")
# Launchers that start workers always set these, so an unchanged value is still theirs.
_SET_BY_AGENTS = ("WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR", "MASTER_PORT")
_SET_BY = {
    "TORCHELASTIC_RUN_ID": ("RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "GROUP_WORLD_SIZE"),
    "CROSS_RANK": ("RANK", "LOCAL_SIZE", "CROSS_RANK", "CROSS_SIZE"),
}


def stamp(environ: Mapping[str, str], exported: Mapping[str, str]) -> dict[str, str]:
    """The fields by which a later process recognises this rank and our exports."""
    ours = {f"${name}": value for name, value in exported.items()}
    return {"pid": str(os.getpid()), **_fingerprints(environ), **ours}


def _fingerprints(environ: Mapping[str, str]) -> dict[str, str]:
    return {"outer": _fingerprint(environ, _OUTER), "inner": _fingerprint(environ, _INNER)}


def _fingerprint(environ: Mapping[str, str], names: tuple[str, ...]) -> str:
    return ",".join(environ.get(name, "") for name in names)


def same_rank(environ: Mapping[str, str]) -> Fields | None:
    """The earlier placement, if it was of this very rank."""
    if VARIABLE not in environ:
        return None
    placed = Fields(environ[VARIABLE])
    now = _fingerprints(environ)
    return placed if all(placed.get(key) == now[key] for key in now) else None


def stale(environ: Mapping[str, str]) -> list[str]:
    """The variables that we exported for another process, and that nobody has set since."""
    if VARIABLE not in environ:
        return []
    placed = Fields(environ[VARIABLE])
    ours = [name for name in environ if placed.get(f"${name}") == environ[name]]
    kept: list[str] = []
    new_workers = placed.get("inner") != _fingerprint(environ, _INNER)
    if new_workers and placed.get("outer") == _fingerprint(environ, _OUTER):
        kept += _SET_BY_AGENTS
        for marker, names in _SET_BY.items():
            if marker in environ and marker not in ours:
                kept += names
        # Lightning sets NODE_RANK and no RANK, and its rank 0 is the process that we placed.
        # A script's own rank 0 is a new process, whose RANK only happens to equal ours.
        kept.append("NODE_RANK")
        if environ.get("LOCAL_RANK", "0") == "0" and placed.get("pid") != str(os.getpid()):
            kept.append("RANK")
    return [VARIABLE, *(name for name in ours if name not in kept)]
