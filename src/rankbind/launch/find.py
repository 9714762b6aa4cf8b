"""Which engine is at hand, and which dialect an mpirun speaks."""

from __future__ import annotations

import os
import shutil
import subprocess

from ..base.errors import RankbindError, UsageError
from ..base.hints import Collection, Mapping
from ..base.text import clip, closest
from ..launchers import rows
from .dialects import DIALECTS, Engine


def find(via: str | None, preferred: str, dry_run: bool) -> Engine:
    """`via` is the user's choice, and `preferred` the launcher that the hosts came from."""
    if named := DIALECTS.get(rows.find(via).name if via else preferred):
        if engine := _first_on_path([named]):
            return engine
        if dry_run:  # which needs only the program's name
            return named._replace(program=named.programs[0])
    elif via:
        if (path := shutil.which(via)) and (engine := _identify(path)):
            return engine._replace(program=path)
        raise UsageError(
            f"--via {clip(via)} is neither an engine's name nor a program that we can speak to",
            f"use {closest(via, DIALECTS) or ', '.join(DIALECTS)}",
        )
    mpiruns = [engine for engine in DIALECTS.values() if engine.banners]
    if not via and (engine := _first_on_path(mpiruns) or _first_on_path(DIALECTS.values())):
        return engine
    raise RankbindError(
        f"this launch needs {via or 'srun or an mpirun'}, and none is on PATH",
        "load an MPI module, "
        "or run `rankbind run --nnodes N --node-rank I --master-addr HOST` on each host",
    )


def _first_on_path(wanted: Collection[Engine]) -> Engine | None:
    names = dict.fromkeys(name for engine in wanted for name in engine.programs)
    found = (shutil.which(name, path=folder) for folder in os.get_exec_path() for name in names)
    for program in dict.fromkeys(filter(None, found)):
        if (engine := _identify(program)) and engine in wanted:
            return engine._replace(program=program)
    return None


def _identify(program: str) -> Engine | None:
    for engine in DIALECTS.values():
        if not engine.banners and os.path.basename(program) in engine.programs:
            return engine  # not run: away from its cluster, srun would wait for DNS
    try:
        done = ask([program, "--version"], timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return None
    for engine in DIALECTS.values():
        if any(text in done.stdout + done.stderr for text in engine.banners):
            return engine
    return None


def ask(
    words: list[str], timeout: float, environ: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    stdin = subprocess.DEVNULL
    return subprocess.run(
        words, env=environ, stdin=stdin, capture_output=True, errors="replace", timeout=timeout
    )
