"""HPE Cray's PALS mpiexec. With PALS_PMI=pmix no variable holds the world size."""

from __future__ import annotations

from .claim import Claim


def read(claim: Claim) -> bool:
    environ = claim.environ
    step = f"{environ.get('SLURM_JOB_ID')}.{environ.get('SLURM_STEP_ID')}"
    if environ.get("PALS_APID") == step or environ.get("FLUX_TASK_RANK") == environ["PALS_RANKID"]:
        return False  # srun's and Flux's Cray plugins set these variables too
    claim.require("rank", "PALS_RANKID")
    if "PMIX_RANK" in environ:
        claim.channel = "pmix"
        claim.take("world_size", "PMI_SIZE")
    else:
        claim.require("world_size", "PMI_SIZE")
    claim.take("local_rank", "PALS_LOCAL_RANKID", "PMI_LOCAL_RANK")
    claim.take("local_world_size", "PALS_LOCAL_SIZE", "PMI_LOCAL_SIZE")
    claim.take("node_rank", "PALS_NODEID")
    if claim.node_rank is not None:
        claim.node_key = f"node {claim.node_rank}"
    claim.job_id = environ.get("PALS_APID", "")
    claim.secret = environ.get("PMI_SHARED_SECRET", "")
    return True
