"""Workers of torchrun, and of `accelerate launch`, which runs it."""

from __future__ import annotations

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
    claim.job_id = claim.environ.get("TORCHELASTIC_RUN_ID", "")
    claim.settled = True
    return True


def _all_variables_set(claim: Claim) -> bool:
    """Another agent that speaks torchrun's language leaves nothing to ask either."""
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK")
    return all(name in claim.environ for name in (*names, "MASTER_ADDR", "MASTER_PORT"))
