"""Workers of DeepSpeed's per-node launcher."""

from __future__ import annotations

from .claim import Claim


def read(claim: Claim) -> bool:
    if "LOCAL_RANK" not in claim.environ:
        return False
    claim.require("rank", "RANK")
    claim.require("world_size", "WORLD_SIZE")
    claim.require("local_rank", "LOCAL_RANK")
    claim.take("local_world_size", "LOCAL_SIZE")
    claim.take("node_rank", "CROSS_RANK")
    claim.take("num_nodes", "CROSS_SIZE")
    claim.under_agent = True
    return True
