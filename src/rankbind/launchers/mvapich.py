"""MVAPICH's mpirun_rsh. Newer releases spell MV2_ as MVP_."""

from __future__ import annotations

from .claim import Claim


def read(claim: Claim) -> bool:
    prefix = "MV2_COMM_WORLD_" if "MV2_COMM_WORLD_RANK" in claim.environ else "MVP_COMM_WORLD_"
    claim.require("rank", prefix + "RANK")
    claim.require("world_size", prefix + "SIZE")
    claim.take("local_rank", prefix + "LOCAL_RANK")
    claim.take("local_world_size", prefix + "LOCAL_SIZE")
    claim.job_id = claim.environ.get("MPIRUN_ID", "")
    claim.channel = "pmi" if "PMI_FD" in claim.environ else ""
    return True
