"""Ranks that Lightning started itself: they have LOCAL_RANK and NODE_RANK, but no RANK."""

from __future__ import annotations

from ..base.hostlist import is_loopback
from .claim import Claim


def read(claim: Claim) -> bool:
    environ = claim.environ
    if "RANK" in environ or not all(name in environ for name in ("NODE_RANK", "WORLD_SIZE")):
        return False
    claim.require("local_rank", "LOCAL_RANK")
    claim.require("world_size", "WORLD_SIZE")
    claim.require("node_rank", "NODE_RANK")
    if claim.node_rank == 0:
        claim.require("rank", "LOCAL_RANK")
        if is_loopback(environ.get("MASTER_ADDR", "")):
            claim.put("num_nodes", 1, "MASTER_ADDR")
    claim.under_agent = True
    return True
