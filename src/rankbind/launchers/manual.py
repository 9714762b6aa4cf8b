"""Variables set by hand, by a script, or by Azure ML's PyTorch distribution."""

from __future__ import annotations

from .claim import Claim


def read(claim: Claim) -> bool:
    """Lenient about what is missing: the resolver knows who else could say."""
    claim.take("rank", "RANK")
    claim.take("world_size", "WORLD_SIZE")
    if claim.environ.get("LOCAL_RANK") != "-1":  # Hugging Face's way to say "unset"
        claim.take("local_rank", "LOCAL_RANK")
    claim.take("local_world_size", "LOCAL_WORLD_SIZE")
    claim.take("node_rank", "GROUP_RANK", "NODE_RANK")
    claim.take("num_nodes", "GROUP_WORLD_SIZE", "NNODES")
    if claim.node_rank is not None:
        claim.node_key = f"node {claim.node_rank}"
    if "AZUREML_RUN_ID" in claim.environ or "AZUREML_EXPERIMENT_ID" in claim.environ:
        claim.launcher = "azure-ml"
        claim.job_id = claim.environ.get("AZUREML_RUN_ID", "")
    return bool(claim.sources)


def settle_role(claim: Claim) -> None:
    """With no launcher around them, these variables must be a whole identity, or none."""
    if claim.rank is not None:
        claim.need("WORLD_SIZE")
    elif claim.node_rank is not None and claim.num_nodes is not None:
        claim.role = "node"
        claim.world_size = claim.local_rank = claim.local_world_size = None
    elif (claim.world_size or 1) > 1 or claim.local_rank:
        claim.need("RANK")
    elif claim.node_rank:
        claim.need("NNODES")
    elif (claim.num_nodes or 1) > 1:
        claim.need("NODE_RANK")
    else:
        claim.role = "alone"
