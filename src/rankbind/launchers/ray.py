"""Ray Train, which writes these into a running worker and makes the process group itself."""

from __future__ import annotations

from .claim import Claim


def read(claim: Claim) -> bool:
    if not all(name in claim.environ for name in ("RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE")):
        return False
    claim.require("rank", "RANK")
    claim.require("world_size", "WORLD_SIZE")
    claim.require("local_rank", "LOCAL_RANK")
    claim.require("local_world_size", "LOCAL_WORLD_SIZE")
    claim.take("node_rank", "NODE_RANK")
    claim.under_agent = True
    return True
