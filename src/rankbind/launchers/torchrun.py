"""Workers of torchrun, and of `accelerate launch`, which runs it."""

from __future__ import annotations

from ..base.text import whole_number
from .claim import Claim


def read(claim: Claim) -> bool:
    if "TORCHELASTIC_RUN_ID" not in claim.environ and not _all_variables_set(claim):
        return False
    claim.require("rank", "RANK")
    claim.require("world_size", "WORLD_SIZE")
    claim.require("local_rank", "LOCAL_RANK")
    claim.take("local_world_size", "LOCAL_WORLD_SIZE")
    claim.take("node_rank", "GROUP_RANK")
    claim.take("num_nodes", "GROUP_WORLD_SIZE")
    if claim.local_rank == 0:
        _read_true_local_rank(claim)
    claim.job_id = claim.environ.get("TORCHELASTIC_RUN_ID", "")
    claim.under_agent = True
    return True


def _read_true_local_rank(claim: Claim) -> None:
    """With --virtual-local-rank every worker's LOCAL_RANK is 0."""
    rank, local_size = claim.rank or 0, claim.local_world_size or 1
    folders = claim.environ.get("TORCHELASTIC_ERROR_FILE", "").split("/")
    # That path ends in attempt_0/<local rank>/error.json.
    if len(folders) >= 3 and folders[-3].startswith("attempt_"):
        local_rank, source = whole_number(folders[-2]), "TORCHELASTIC_ERROR_FILE"
    elif claim.node_rank == 0 or claim.world_size == local_size * (claim.num_nodes or 1):
        local_rank, source = rank - local_size * (claim.node_rank or 0), "RANK"
    else:
        return
    if local_rank and 0 < local_rank < local_size:
        claim.put("local_rank", local_rank, source)


def _all_variables_set(claim: Claim) -> bool:
    """Another agent that speaks torchrun's language leaves nothing to ask either."""
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK")
    return all(name in claim.environ for name in (*names, "MASTER_ADDR", "MASTER_PORT"))
