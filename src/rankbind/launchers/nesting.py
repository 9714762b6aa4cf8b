"""Launchers nest, and variables are inherited: which launcher has really started this process?"""

from __future__ import annotations

from ..base import procfs
from ..base.errors import RankbindError
from ..base.hints import Mapping, Record
from ..base.options import Options
from . import allocations, rows
from .claim import Claim, NotThisLauncher


class Daemon(Record):
    """A launcher's process among our ancestors."""

    pid: int
    name: str
    command: list[str]
    task: int  # the daemon's child from which we descend, or this process itself
    runs_script: bool  # that child is a job's script or shell, and no rank

    def belongs_to(self, row: rows.Launcher) -> bool:
        return self.name in row.daemons.split()


def nearest_daemon(pid: int, candidates: list[rows.Launcher]) -> Daemon | None:
    owners = {name: row for row in candidates for name in row.daemons.split()}
    if not owners or not pid:
        return None
    task = pid
    for ancestor in procfs.ancestors(pid):
        name = procfs.name(ancestor)
        if name in owners:
            command = procfs.command(ancestor) or [""]
            runs_script = any(mark in command[0] for mark in owners[name].scripts.split())
            return Daemon(ancestor, name, command, task, runs_script)
        task = ancestor
    return None


class ClaimReader(Record):
    """Asks the launchers' rows and readers what they make of one process."""

    environ: Mapping[str, str]
    hostname: str
    pid: int = 0  # 0 where the variables are not a running process's
    as_node: bool = False
    is_agent: bool = False

    def read(self, row: rows.Launcher, daemon: Daemon | None = None) -> Claim | None:
        """One launcher's claim. If its variables are damaged, the claim holds the error."""
        if not row.may_have_started(self.environ):
            return None
        role = "node" if row.layer == rows.PLATFORM else "rank"
        claim = Claim(row.name, role, self.environ, self.hostname)
        claim.as_node, claim.is_agent = self.as_node, self.is_agent
        claim.under_agent = row.holds_rendezvous
        if ("PMIX_RANK" if row.channel.startswith("pmix") else "PMI_FD") in self.environ:
            claim.channel = row.channel
        if daemon and daemon.belongs_to(row) and not daemon.runs_script:
            claim.daemon_pid, claim.daemon_command = daemon.pid, daemon.command
        try:
            claim.require(**row.required)
            claim.take(**row.optional)
            module, _, function = row.reader.partition(".")
            if module:
                getattr(__import__(module, globals(), level=1), function)(claim)
        except NotThisLauncher:
            return None
        except RankbindError as error:
            claim.error = error
        return claim

    def first(self, layer: str) -> Claim | None:
        return next(filter(None, map(self.read, rows.in_layer(layer))), None)


def innermost(reader: ClaimReader, options: Options) -> Claim:
    """The claim that counts. A platform's may hold an error, which the options can make up for."""
    claims = _launchers(reader)
    if not claims:
        alone = Claim("none", "alone", reader.environ, reader.hostname)
        return reader.first(rows.PLATFORM) or alone
    claim = claims[0]
    if claim.row.by_hand:
        platform = reader.first(rows.PLATFORM)
        if len(claims) == 1:
            return platform if platform and _yields_to(claim, platform) else claim
        if not _is_inside(claim, claims[1], platform):
            del claims[0]
            claim = claims[0]
    if len(claims) > 1:
        _nest(claim, claims[1])
    else:
        _compare_with_platform(claim, reader, options)
    return claim


def _launchers(reader: ClaimReader) -> list[Claim]:
    """The claims that are not stale, innermost first."""
    agent = reader.first(rows.AGENT)
    starters = rows.in_layer(rows.TASKS)
    if not agent and not any(row.is_marked(reader.environ) for row in rows.LAUNCHERS):
        return []
    candidates = [row for row in starters if row.scripts or row.is_marked(reader.environ)]
    daemon = nearest_daemon(reader.pid, candidates)
    claims = [claim for row in starters if (claim := reader.read(row, daemon))]
    if not any(claim.owns_pmi for claim in claims) and (other := reader.first(rows.ANY_PMI)):
        claims.insert(0, other)
    if agent:
        claims.insert(0, agent)
    if daemon:
        claims = _drop_stale(claims, daemon)
    # Only the innermost launcher's errors count. Hand-set variables may just copy its values.
    for claim in claims:
        if claim.error:
            raise claim.error
        if not claim.row.by_hand:
            break
    return [claim for claim in claims if not claim.error]


def _drop_stale(claims: list[Claim], daemon: Daemon) -> list[Claim]:
    """Drop what seems to be inside the nearest launcher, but was only inherited through it.

    By their variables alone, `mpirun torchrun` and `torchrun mpirun` look the same. So do a task,
    and the batch script of a job that the task has submitted.
    """
    if daemon.runs_script:
        claims = inside = [claim for claim in claims if not daemon.belongs_to(claim.row)]
    else:
        nearest = next((claim for claim in claims if claim.daemon_pid), None)
        inside = claims[: claims.index(nearest)] if nearest else []
    at_start = procfs.environ(daemon.task) if inside else None
    if at_start is None:
        return claims
    for claim in inside:
        names = [*claim.row.markers.split(), *claim.sources.values()]
        ours = {name: claim.environ[name] for name in names if name in claim.environ}
        claim.passed_through = ours.items() <= at_start.items()
    # What is set by hand may well be meant for the job that inherits it.
    return [claim for claim in claims if not claim.passed_through or claim.row.by_hand]


def _is_inside(hand: Claim, launcher: Claim, platform: Claim | None) -> bool:
    """Whether a script under the launcher set the variables for its own workers.

    If not, they are a copy of the launcher's values, or left over from another job.
    """
    size = launcher.world_size
    if hand.world_size is None or size is None or hand.world_size == size:
        if hand.rank not in (None, launcher.rank):
            evidence = f"{hand.cite('rank')} is ignored, because {launcher.cite('rank')}"
            launcher.doubts.append(("stale-variable", evidence))
        return False
    if hand.rank is not None and not hand.passed_through and hand.world_size > size:
        on_first_node = hand.rank == hand.local_rank
        if size == 1 or (hand.local_rank is not None and on_first_node == (launcher.rank == 0)):
            return True
    if hand.rank is None and (hand.as_node or platform):
        return False  # WORLD_SIZE is meant for the ranks that are still to start
    if platform and platform.row.sets_rank and hand.local_rank is None:
        return False
    stated = [hand.cite(field) for field in ("rank", "world_size") if field in hand.sources]
    raise RankbindError(
        f"the environment has {' and '.join(stated)}, but {launcher.launcher} says "
        f"{launcher.cite('rank')} and {launcher.cite('world_size')}",
        "unset RANK and WORLD_SIZE if they are left over, or choose with "
        f"--launcher {launcher.launcher} or --launcher manual",
    )


def _yields_to(hand: Claim, platform: Claim) -> bool:
    """Whether the platform's variables win. They lose to a script that numbers its ranks itself."""
    if hand.rank is not None and hand.local_rank is not None:
        return False
    if platform.row.sets_rank and platform.role != "alone":
        return True
    if hand.rank is not None:
        members = hand.world_size
    else:
        members = hand.num_nodes if hand.node_rank is not None else None
    if members is None or members == 1:
        return True
    if platform.error or platform.role == "alone":
        return False
    counted = getattr(platform, platform.size_field)
    if counted is None:
        return hand.rank is None  # the platform may know the address, and NNODES the count
    return hand.rank is None or hand.as_node or members <= counted


def _nest(claim: Claim, outer: Claim) -> None:
    claim.outer = outer
    if claim.row.self_started and outer.local_world_size == 1:
        claim.fill("num_nodes", outer.world_size, outer.sources.get("world_size", ""))
        _spread_evenly(claim)
    repeats_outer = (
        (claim.rank, claim.world_size) == (outer.rank, outer.world_size)
        and claim.local_rank in (None, outer.local_rank)
        and claim.local_world_size in (None, outer.local_world_size)
    )
    has_one_node = 1 in (claim.num_nodes, claim.world_size) and not claim.row.pools_nodes
    if not claim.under_agent and repeats_outer:
        # This rank may match by chance, so copy no value on which all ranks must agree.
        claim.fill_from(outer, "local_rank", "local_world_size", "num_nodes")
    elif claim.under_agent and has_one_node and (outer.world_size or 0) > 1:
        evidence = (
            f"{claim.launcher} knows of one node only, but {outer.launcher} started "
            f"{outer.world_size} copies of it ({outer.cite('world_size')})"
        )
        claim.doubts.append(("split-job", evidence))


def _compare_with_platform(claim: Claim, reader: ClaimReader, options: Options) -> None:
    """Notice a launcher that runs once on each of a platform's nodes, and so splits the job."""
    if claim.row.self_started:
        claim.fill("num_nodes", options.nnodes, options.source("nnodes"))
        if platform := reader.first(rows.PLATFORM):
            claim.fill_from(platform, "num_nodes")
        _spread_evenly(claim)
    on_one_node = claim.num_nodes == 1 or claim.all_ranks_local
    # A scheduler that runs on a platform's nodes starts jobs of any size there.
    is_scheduled = allocations.find(reader.environ) or claim.row.pools_nodes
    if not on_one_node or options.nnodes or is_scheduled:
        return
    platform = reader.first(rows.PLATFORM)
    if not platform or platform.role != "node" or (platform.num_nodes or 1) == 1:
        return
    evidence = (
        f"{claim.launcher} knows of this node only ({claim.cite('world_size')}), but "
        f"{platform.launcher} has {platform.num_nodes} ({platform.cite('num_nodes')})"
    )
    if not claim.under_agent:
        raise RankbindError(
            f"{evidence}, so each would train alone",
            "run `rankbind run --per-node N` on each node in its place, or pass "
            f"--launcher {claim.launcher} if this node works by itself",
        )
    claim.doubts.append(("split-job", evidence))


def _spread_evenly(claim: Claim) -> None:
    """A script that starts its own ranks starts as many on each node."""
    size, nodes = claim.world_size, claim.num_nodes
    if size and nodes and size % nodes == 0:
        per_node = size // nodes
        rank = (claim.node_rank or 0) * per_node + (claim.local_rank or 0)
        claim.fill("local_world_size", per_node, "an even layout")
        claim.fill("rank", rank, "an even layout")
