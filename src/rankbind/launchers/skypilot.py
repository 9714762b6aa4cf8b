"""SkyPilot tasks."""

from __future__ import annotations

from .claim import Claim


def read(claim: Claim) -> bool:
    claim.require("node_rank", "SKYPILOT_NODE_RANK")
    claim.take("num_nodes", "SKYPILOT_NUM_NODES")
    claim.put_hosts(claim.need("SKYPILOT_NODE_IPS").split(), "SKYPILOT_NODE_IPS")
    claim.job_id = claim.environ.get("SKYPILOT_TASK_ID", "")
    return True
