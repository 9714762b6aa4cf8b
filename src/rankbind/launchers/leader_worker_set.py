"""Kubernetes' LeaderWorkerSet. The variables describe one group."""

from __future__ import annotations

from .claim import Claim


def read(claim: Claim) -> bool:
    claim.require("node_rank", "LWS_WORKER_INDEX")
    claim.require("num_nodes", "LWS_GROUP_SIZE")
    claim.put_address(claim.need("LWS_LEADER_ADDRESS"), "LWS_LEADER_ADDRESS")
    claim.job_id = claim.environ["LWS_LEADER_ADDRESS"]
    return True
