"""Any other launcher that speaks PMI or PMIx."""

from __future__ import annotations

from .claim import Claim


def read(claim: Claim) -> bool:
    environ = claim.environ
    if "PMI_RANK" in environ:
        claim.require("rank", "PMI_RANK")
        claim.require("world_size", "PMI_SIZE")
        claim.take("local_rank", "PMI_LOCAL_RANK")
        claim.take("local_world_size", "PMI_LOCAL_SIZE")
        claim.job_id = environ.get("PMI_JOBID", "")
        claim.channel = "pmi" if "PMI_FD" in environ else ""
    else:
        claim.require("rank", "PMIX_RANK")
        claim.job_id = environ.get("PMIX_NAMESPACE", "")
        claim.node_key = claim.own_name = environ.get("PMIX_HOSTNAME", "")
        claim.channel = "pmix"
    return True
