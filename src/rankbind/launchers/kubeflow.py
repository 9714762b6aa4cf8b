"""Kubeflow's PyTorchJob (v1) and TrainJob (v2). In v1, RANK counts pods."""

from __future__ import annotations

from ..base.options import MAX_RANKS_PER_NODE
from .claim import Claim


def read(claim: Claim) -> bool:
    environ = claim.environ
    low, colon, high = environ["PET_NNODES"].partition(":")
    if colon:
        if low != high or not low.isdigit():
            raise claim.malformed("PET_NNODES", "is elastic, which only torchrun can start")
        claim.put("num_nodes", int(low), "PET_NNODES")
    else:
        claim.require("num_nodes", "PET_NNODES")
    claim.take("node_rank", "PET_NODE_RANK", "RANK", "JOB_COMPLETION_INDEX")
    if environ.get("PET_MASTER_ADDR"):
        claim.put_address(environ["PET_MASTER_ADDR"], "PET_MASTER_ADDR")
    if "PET_MASTER_PORT" in environ:
        claim.put("master_port", claim.number("PET_MASTER_PORT", 1, 65535), "PET_MASTER_PORT")
    count = environ.get("PET_NPROC_PER_NODE", "cpu")
    if count in ("auto", "gpu", "xpu"):
        claim.per_node = "auto"
    elif count != "cpu":
        claim.per_node = claim.number("PET_NPROC_PER_NODE", 1, MAX_RANKS_PER_NODE)
    return True
