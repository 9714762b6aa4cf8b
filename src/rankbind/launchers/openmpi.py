"""Open MPI 4 and 5, also as Azure ML and the Kubeflow MPI Operator start it."""

from __future__ import annotations

from ..base.hostlist import without_port
from .claim import Claim


def read(claim: Claim) -> bool:
    environ = claim.environ
    claim.require("rank", "OMPI_COMM_WORLD_RANK")
    claim.require("world_size", "OMPI_COMM_WORLD_SIZE")
    claim.take("local_rank", "OMPI_COMM_WORLD_LOCAL_RANK")
    claim.take("local_world_size", "OMPI_COMM_WORLD_LOCAL_SIZE")
    # OMPI_COMM_WORLD_NODE_RANK counts ranks within a node; it is not the node's number.
    claim.take("num_nodes", "OMPI_MCA_orte_num_nodes")
    claim.job_id = environ.get("PMIX_NAMESPACE") or environ.get("OMPI_MCA_ess_base_jobid", "")
    claim.secret = environ.get("OMPI_MCA_orte_precondition_transports", "")
    claim.node_key = claim.own_name = environ.get("PMIX_HOSTNAME", "")
    claim.channel = "pmix-names" if "PMIX_RANK" in environ else ""
    if azure := environ.get("AZ_BATCH_MASTER_NODE"):
        claim.put_address(without_port(azure), "AZ_BATCH_MASTER_NODE")
    return True
