"""From a process's variables and options to one whole claim."""

from __future__ import annotations

from ..base.errors import RankbindError, UsageError
from ..base.hints import Mapping
from ..base.options import Options
from ..base.text import closest, shown
from . import allocations, nesting, overrides, rows
from .claim import Claim
from .nesting import ClaimReader


def resolve(
    environ: Mapping[str, str], hostname: str, options: Options, pid: int = 0, agent: bool = False
) -> Claim:
    """The innermost launcher's claim. With `pid`, that process's ancestors have a say too.

    `agent` says that the command starts ranks itself, so WORLD_SIZE may be meant for those.
    """
    starts_ranks = agent or options.per_node is not None
    as_node = starts_ranks or overrides.describe_node(options)
    reader = ClaimReader(environ, hostname, pid, as_node, agent)
    if options.standalone or options.launcher == "none":
        claim = Claim("none", "alone", environ, hostname)
    elif options.launcher:
        claim = _chosen(reader, options)
    else:
        claim = nesting.innermost(reader, options)
    if claim.row.by_hand:
        overrides.choose_role(claim, options, starts_ranks)
    claim = overrides.apply_nodes(claim, options)
    if claim.role == "alone":
        claim = _alone(claim, options, pid)
    claim.allocation = allocations.find(environ)
    claim.check()
    claim.deduce()
    overrides.apply_address(claim, options)
    return claim


def seems_first(environ: Mapping[str, str], hostname: str) -> bool:
    """Whether this is rank 0 or node 0, from as much as can be read where `resolve` fails."""
    reader = ClaimReader(environ, hostname)
    for row in sorted(rows.LAUNCHERS, key=lambda row: row.by_hand):
        claim = reader.read(row)
        if claim and claim.rank is not None:
            return claim.rank == 0
        if claim and claim.node_rank is not None:
            return not claim.node_rank and not claim.local_rank
    return True


def _chosen(reader: ClaimReader, options: Options) -> Claim:
    name = options.launcher or ""
    choice = shown(options.source("launcher"), name)
    row = rows.find(rows.find(name).variant_of or name)
    if not row.layer:
        near = closest(name, rows.NAMES)
        raise UsageError(f"{choice} names no launcher", f"use {near or ', '.join(rows.NAMES)}")
    claim = reader.read(row, nesting.nearest_daemon(reader.pid, [row]))
    if claim is None:
        raise RankbindError(
            f"{choice}, but that launcher did not start this process (looked for {row.markers})",
            "start the command with it, or leave the launcher to detection",
        )
    if claim.error and row.layer != rows.PLATFORM:
        raise claim.error
    return claim


def _alone(claim: Claim, options: Options, pid: int) -> Claim:
    """A world of one. Unless the user or a platform says so, look for a hidden launcher first."""
    alone = Claim("none", "alone", claim.environ, claim.hostname)
    for field in ("rank", "local_rank", "node_rank"):
        alone.put(field, 0, "no launcher")
    for field in ("world_size", "local_world_size", "num_nodes"):
        alone.put(field, 1, "no launcher")
    user_said_so = options.launcher or options.standalone or options.nnodes
    if not user_said_so and claim.row.layer != rows.PLATFORM:
        from .unknown import check_alone

        check_alone(alone, pid)
    return alone
