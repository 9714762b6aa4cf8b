"""IBM's jsrun under LSF."""

from __future__ import annotations

from . import allocations
from .claim import Claim


def read(claim: Claim) -> bool:
    claim.require("rank", "JSM_NAMESPACE_RANK")
    claim.require("world_size", "JSM_NAMESPACE_SIZE")
    claim.take("local_rank", "JSM_NAMESPACE_LOCAL_RANK")
    claim.take("local_world_size", "JSM_NAMESPACE_LOCAL_SIZE")
    claim.job_id = claim.environ.get("PMIX_NAMESPACE", "")
    if "PMIX_RANK" in claim.environ:
        claim.channel = "pmix"  # exact, even for a step on part of the allocation
        return True
    allocation = allocations.find(claim.environ)
    hosts = list(allocation.slots()) if allocation and allocation.scheduler == "lsf" else []
    here = allocations.position(hosts, claim.hostname)
    if allocation and here is not None and _fits(claim, len(hosts)):
        claim.put_hosts(hosts, allocation.source)
        claim.put("node_rank", here, allocation.source)
    return True


def _fits(claim: Claim, nodes: int) -> bool:
    """Whether the ranks can be spread over that many nodes at all."""
    elsewhere = (claim.world_size or 0) - (claim.local_world_size or 1)
    return elsewhere >= nodes - 1 and (nodes > 1 or not claim.spans_nodes)
