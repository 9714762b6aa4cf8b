"""Tasks of `flux run`. Flux exports no host list, so its PMI carries the address."""

from __future__ import annotations

from .claim import Claim


def read(claim: Claim) -> bool:
    claim.require("rank", "FLUX_TASK_RANK")
    claim.require("world_size", "FLUX_JOB_SIZE")
    claim.take("local_rank", "FLUX_TASK_LOCAL_ID")
    claim.take("num_nodes", "FLUX_JOB_NNODES")
    claim.job_id = claim.environ.get("FLUX_JOB_ID", "")
    claim.channel = "pmi" if "PMI_FD" in claim.environ else ""
    return True
