"""Which engine is at hand, and which dialect an mpirun speaks."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Collection, Mapping

from ..base.errors import RankbindError, UsageError
from ..base.text import clip, closest
from ..launchers import rows
from .dialects import DIALECTS, Dialect, Engine


def find(via: str | None, preferred: str, dry_run: bool) -> Engine:
    """`via` is the user's choice, and `preferred` the launcher that the hosts came from."""
    if via:
        return _chosen(via, dry_run)
    if preferred in DIALECTS and (engine := _speaking(DIALECTS[preferred], dry_run)):
        return engine
    mpiruns = [dialect for dialect in DIALECTS.values() if dialect.banners]
    engine = _first_on_path(mpiruns) or _first_on_path(DIALECTS.values())
    if engine is None:
        raise _missing("srun or an mpirun")
    return engine


def _chosen(via: str, dry_run: bool) -> Engine:
    if dialect := DIALECTS.get(rows.find(via).name):
        if engine := _speaking(dialect, dry_run):
            return engine
        raise _missing(via)
    path = shutil.which(via)
    if path and (dialect := _dialect_of(path)):
        return Engine(dialect, path)
    raise UsageError(
        f"--via {clip(via)} is neither an engine's name nor a program that we can speak to",
        f"use {closest(via, DIALECTS) or ', '.join(DIALECTS)}",
    )


def _speaking(dialect: Dialect, dry_run: bool) -> Engine | None:
    """A dry run needs only the program's name."""
    return _first_on_path([dialect]) or (Engine(dialect, dialect.programs[0]) if dry_run else None)


def _missing(wanted: str) -> RankbindError:
    return RankbindError(
        f"this launch needs {wanted}, and none is on PATH",
        "load an MPI module, "
        "or run `rankbind run --nnodes N --node-rank I --master-addr HOST` on each host",
    )


def _first_on_path(wanted: Collection[Dialect]) -> Engine | None:
    names = dict.fromkeys(name for dialect in wanted for name in dialect.programs)
    found = (shutil.which(name, path=folder) for folder in os.get_exec_path() for name in names)
    for program in dict.fromkeys(filter(None, found)):
        dialect = _dialect_of(program)
        if dialect and dialect in wanted:
            return Engine(dialect, program)
    return None


def _dialect_of(program: str) -> Dialect | None:
    for dialect in DIALECTS.values():
        if not dialect.banners and os.path.basename(program) in dialect.programs:
            return dialect  # not run: away from its cluster, srun would wait for DNS
    try:
        done = ask([program, "--version"], timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return None
    for dialect in DIALECTS.values():
        if any(text in done.stdout + done.stderr for text in dialect.banners):
            return dialect
    return None


def ask(
    words: list[str], timeout: float, environ: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    stdin = subprocess.DEVNULL
    return subprocess.run(
        words, env=environ, stdin=stdin, capture_output=True, errors="replace", timeout=timeout
    )
