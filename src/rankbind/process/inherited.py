"""What an earlier `run` or `init()` left in the environment, and when it no longer holds."""

from __future__ import annotations

import os

from ..base import codec
from ..base.errors import RankbindError
from ..base.hints import Mapping, MutableMapping, Record
from ..launchers import rows
from .rank import Placed

VARIABLE = "RANKBIND_PLACED"

_JOB_IDS = ("PBS_JOBID", "LSB_JOBID", "JOB_ID")  # a rank may submit a job that inherits the rest
_INNER = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "TORCHELASTIC_RUN_ID")
# Launchers that start workers always set these, so an unchanged value is still theirs. Lightning
# sets NODE_RANK too.
_SET_BY_AGENTS = ("WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR", "MASTER_PORT", "NODE_RANK")
# The other variables of torchrun, and of DeepSpeed. If one is new, that agent has set them all.
_SET_TOGETHER = (
    ("TORCHELASTIC_RUN_ID", "LOCAL_WORLD_SIZE", "GROUP_RANK", "GROUP_WORLD_SIZE", "ROLE_RANK",
     "ROLE_NAME", "ROLE_WORLD_SIZE", "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS"),
    ("LOCAL_SIZE", "CROSS_RANK", "CROSS_SIZE"),
)  # fmt: skip


class Stamp(Record):
    """The value of RANKBIND_PLACED, by which a later process knows this rank and our exports."""

    placed: Placed
    pid: int
    outer: dict[str, str]  # launchers' variables: a change means that a new launcher started us
    inner: dict[str, str]  # agents' variables: a change means that a new agent started us
    exported: dict[str, str]


def stamp(placed: Placed, environ: Mapping[str, str], exported: dict[str, str]) -> str:
    return codec.encode(Stamp(placed, os.getpid(), _outer(environ), _inner(environ), exported))


def _outer(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: environ[name] for name in (*rows.of_all("step"), *_JOB_IDS) if name in environ}


def _inner(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: environ[name] for name in _INNER if name in environ}


def _read(environ: Mapping[str, str]) -> Stamp | None:
    try:
        return codec.decode(Stamp, environ[VARIABLE]) if VARIABLE in environ else None
    except RankbindError:
        return None  # another release wrote it, so its exports are treated as an agent's


def _has_same_launcher(earlier: Stamp, environ: Mapping[str, str]) -> bool:
    """A container may drop a launcher's variables, so only new or changed ones count."""
    return _outer(environ).items() <= earlier.outer.items()


def earlier_placement(environ: Mapping[str, str]) -> Placed | None:
    """What `run` or `init()` has already done for this very rank."""
    earlier = _read(environ)
    if earlier and _has_same_launcher(earlier, environ) and earlier.inner == _inner(environ):
        return earlier.placed
    return None


def withdraw(environ: MutableMapping[str, str]) -> Placed | None:
    """Before this very process starts ranks: take back our exports, and give its placement.

    Its script may have set WORLD_SIZE since, for those ranks.
    """
    earlier = _read(environ)
    if earlier is None or not _has_same_launcher(earlier, environ):
        return None
    if any(earlier.inner.get(name) != environ.get(name) for name in _INNER if name != "WORLD_SIZE"):
        return None
    for name in (VARIABLE, *_unchanged(earlier, environ)):
        del environ[name]
    return earlier.placed


def _unchanged(earlier: Stamp, environ: Mapping[str, str]) -> list[str]:
    return [name for name, value in earlier.exported.items() if environ.get(name) == value]


def run_id(environ: Mapping[str, str]) -> str:
    """The run id of the agent above this worker, if rankbind started that agent."""
    earlier = _read(environ)
    return earlier.placed.run_id if earlier and _has_same_launcher(earlier, environ) else ""


def stale(environ: Mapping[str, str]) -> list[str]:
    """The variables that we exported for another process, and that nobody has set since."""
    earlier = _read(environ)
    if earlier is None:
        return []
    ours = _unchanged(earlier, environ)
    kept: list[str] = []
    if earlier.inner != _inner(environ) and _has_same_launcher(earlier, environ):
        kept += _SET_BY_AGENTS
        for names in _SET_TOGETHER:
            if any(name in environ and name not in ours for name in names):
                kept += ("RANK", *names)
        # Lightning sets no RANK, and its rank 0 is the process that we placed. A script's own
        # rank 0 is a new process, whose RANK only happens to equal ours.
        if environ.get("LOCAL_RANK", "0") == "0" and earlier.pid != os.getpid():
            kept.append("RANK")
    return [VARIABLE, *(name for name in ours if name not in kept)]


def fresh(environ: Mapping[str, str]) -> dict[str, str]:
    left_over = stale(environ)
    return {name: value for name, value in environ.items() if name not in left_over}
