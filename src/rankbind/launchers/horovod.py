"""Horovod's Gloo launcher. In MPI mode, MPI's own variables speak."""

from __future__ import annotations

from .claim import Claim


def read(claim: Claim) -> bool:
    claim.require("rank", "HOROVOD_RANK")
    claim.require("world_size", "HOROVOD_SIZE")
    claim.take("local_rank", "HOROVOD_LOCAL_RANK")
    claim.take("local_world_size", "HOROVOD_LOCAL_SIZE")
    # The CROSS variables count only the hosts that have this local rank; all have a 0.
    if claim.local_rank == 0:
        claim.take("node_rank", "HOROVOD_CROSS_RANK")
        claim.take("num_nodes", "HOROVOD_CROSS_SIZE")
    claim.node_key = claim.own_name = claim.environ.get("HOROVOD_HOSTNAME", "")
    claim.job_id = claim.environ.get("HOROVOD_GLOO_RENDEZVOUS_PORT", "")
    claim.secret = claim.environ.get("_HOROVOD_SECRET_KEY", "")
    return True
