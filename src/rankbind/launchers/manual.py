"""Variables set by hand, by a script, or by Azure ML's PyTorch distribution."""

from __future__ import annotations

from ..base.errors import RankbindError
from ..base.options import Options
from .claim import Claim, NotThisLauncher
from .overrides import replaces_torchrun


def read(claim: Claim) -> None:
    """Lenient about what is missing: a launcher, a platform or an option may still say it."""
    claim.take(rank="RANK", world_size="WORLD_SIZE")
    if claim.environ.get("LOCAL_RANK") != "-1":  # Hugging Face's way to say "unset"
        claim.take(local_rank="LOCAL_RANK")
    claim.take(local_world_size="LOCAL_WORLD_SIZE")
    claim.take(node_rank="GROUP_RANK NODE_RANK", num_nodes="GROUP_WORLD_SIZE NNODES")
    if claim.node_rank is not None:
        claim.node_key = f"node {claim.node_rank}"
        if claim.rank is None and claim.num_nodes is None:
            claim.take(num_nodes="NUM_NODES")
    if "AZUREML_RUN_ID" in claim.environ or "AZUREML_EXPERIMENT_ID" in claim.environ:
        claim.launcher = "azure-ml"
        claim.take(job_id="AZUREML_RUN_ID")
    if not claim.sources:
        raise NotThisLauncher


def is_inside(hand: Claim, launcher: Claim, platform: Claim | None) -> bool:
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


def yields_to(hand: Claim, platform: Claim) -> bool:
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


def choose_role(claim: Claim, options: Options, starts_ranks: bool) -> None:
    """With no launcher around them, these variables must be a whole identity, or none."""
    if claim.outer:
        return
    if options.nnodes is not None and options.node_rank is not None:
        counts_nodes = claim.local_rank is None and claim.world_size in (None, options.nnodes)
        if starts_ranks or counts_nodes:
            claim.forget("rank")
    if (claim.is_agent or replaces_torchrun(options)) and claim.rank is None:
        claim.forget("world_size")  # it is meant for the workers, which get the true one
    if claim.rank is not None:
        claim.need("WORLD_SIZE")
        return
    claim.fill("num_nodes", options.nnodes, options.source("nnodes"))
    claim.fill("node_rank", options.node_rank, options.source("node_rank"))
    numbered = claim.node_rank is not None or options.rdzv_endpoint is not None
    if numbered and claim.num_nodes is not None:
        claim.role = "node"
        claim.forget("world_size", "local_rank", "local_world_size")
    elif (claim.world_size or 1) > 1 or claim.local_rank:
        claim.need("RANK")
    elif claim.node_rank:
        claim.need("NNODES")
    elif (claim.num_nodes or 1) > 1:
        claim.need("NODE_RANK")
    else:
        claim.role = "alone"
