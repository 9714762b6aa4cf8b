"""HTCondor's parallel universe. The job's ad, not a variable, lists its slots."""

from __future__ import annotations

from ..base import files
from .claim import Claim


def read(claim: Claim) -> bool:
    claim.require("node_rank", "_CONDOR_PROCNO")
    claim.require("num_nodes", "_CONDOR_NPROCS")
    ad = files.table(files.read(claim.environ.get("_CONDOR_JOB_AD", "")), "=")
    slots = ad.get("AllRemoteHosts", "").strip('"').split(",")
    if all(slots) and len(slots) == claim.num_nodes:
        claim.put_hosts([slot.strip().rpartition("@")[2] for slot in slots], "_CONDOR_JOB_AD")
    claim.job_id = claim.environ.get("_CONDOR_REMOTE_SPOOL_DIR", "").partition(".proc")[0]
    return True
