"""`init()` and `widened()`: all that `run` does, inside a program that is already running."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from .. import flags
from ..base import procfs
from ..base.cpulist import format_list
from ..base.errors import RankbindError, UsageError
from ..base.options import Options
from ..base.text import closest
from ..frameworks import exports
from ..launchers.claim import Claim
from ..process import affinity, inherited
from ..process.rank import Placed, Rank
from . import identity, messages, steps
from .apply import apply, earlier_exports, export
from .model import Command

_held: list[steps.Prepared] = []  # keeps the port and the launcher's connection open


def read_options(arguments: dict[str, object]) -> Options:
    given = {}
    for keyword, value in arguments.items():
        name = keyword.replace("_", "-")
        if name not in flags.INIT:
            near = closest(name, flags.INIT)
            fix = f"use {near.replace('-', '_')}" if near else "see `rankbind run --help`"
            raise UsageError(f"init() has no option {keyword!r}", fix)
        if isinstance(value, set | frozenset | list | tuple | range) and name == "reserve":
            value = format_list(value)
        if value is not None:
            given[name] = str(value)
    return flags.read(flags.INIT, os.environ, given)


def placement(options: Options) -> Placed:
    placed = inherited.earlier_placement(os.environ)
    if placed and placed.me.role != "node":
        return placed
    claim = identity.identify(os.environ, identity.this_host(), options, os.getpid())
    if claim.per_node not in (None, "auto", 1):
        raise RankbindError(
            f"{claim.launcher} asks for {claim.per_node} ranks on this node; init() starts none",
            "start the script with `rankbind run`",
        )
    claim.per_node = None
    return place_here(claim, options)


def _with_identity(placed: Placed) -> Placed:
    """`run` gives no rank to a lone script that sees several devices, but this one has asked."""
    if placed.me.role == "alone" and "RANK" not in os.environ:
        export(placed, {**earlier_exports(), **exports.identity(placed.me)}, os.environ)
    return placed


def joined_placement() -> Placed:
    """The placement for a framework's adapter, which needs the rank, size and address."""
    placed = _with_identity(placement(read_options({})))
    me = placed.me
    if not placed.joined or None in (me.rank, me.world_size, me.master_addr, me.master_port):
        raise RankbindError(
            "the ranks have not met, so they cannot form a group",
            "drop --meet off, and under an agent leave its MASTER_ADDR and MASTER_PORT set",
        )
    return placed


def prepare(claim: Claim, options: Options, command: Command | None = None) -> steps.Prepared:
    prepared = steps.prepare(claim, command or Command(), options, in_program=True)
    prepared.launcher.outlive()
    _held.append(prepared)
    return prepared


def place_here(claim: Claim, options: Options) -> Placed:
    return apply_here(prepare(claim, options), options)


def apply_here(prepared: steps.Prepared, options: Options) -> Placed:
    spec = prepared.decision.specs[0]
    applied = apply(spec, options)
    messages.announce(prepared, spec, applied, options)
    return applied.placed


def init(**options: object) -> Rank:
    """Meet the other ranks, bind this process and export its variables.

    The options are `rankbind run`'s, with underscores: `init(policy="numa", timeout=60)`.
    A rank is placed once, so after `run` or an earlier call this only reports.
    """
    return _with_identity(placement(read_options(options))).me


@contextmanager
def widened() -> Iterator[None]:
    """Use all of the job's CPUs on this node for a while, as for compiling or preprocessing."""
    placed = inherited.earlier_placement(os.environ)
    own = procfs.affinity(0)
    if placed is None or placed.node_cpus <= own:
        yield
        return
    torch = sys.modules.get("torch")
    threads = torch.get_num_threads() if torch else None
    try:
        affinity.bind(placed.node_cpus)
    except RankbindError:
        pass  # the rank has a cpuset of its own, and cannot get more
    if torch:
        torch.set_num_threads(len(procfs.affinity(0)))
    try:
        yield
    finally:
        affinity.bind(own)
        if torch:
            torch.set_num_threads(threads)
