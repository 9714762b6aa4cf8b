"""Hydra, the mpiexec of MPICH, Intel MPI and their relatives."""

from __future__ import annotations

from .claim import Claim

_INTEL_PINNING = ("DOMAIN", "PROCESSOR_LIST", "PROCESSOR_EXCLUDE_LIST", "ORDER", "CELL")


def read(claim: Claim) -> bool:
    environ = claim.environ
    claim.require("local_rank", "MPI_LOCALRANKID")
    claim.require(
        "rank", "PMI_ID" if "PMI_ID" in environ and "PMI_RANK" not in environ else "PMI_RANK"
    )
    claim.require("world_size", "PMI_SIZE")
    claim.take("local_world_size", "MPI_LOCALNRANKS")
    names = ("PMI_HOSTNAME", "HYDRA_BSTRAP_LOCALHOST", "MPIR_CVAR_CH3_INTERFACE_HOSTNAME")
    claim.node_key = claim.own_name = next((environ[name] for name in names if name in environ), "")
    claim.channel = "pmi-names" if "PMI_FD" in environ else ""
    if "I_MPI_HYDRA_UUID" in environ or "HYDRA_BSTRAP_NODE_ID" in environ:
        claim.launcher = "intel-mpi"
        claim.take("node_rank", "HYDRA_BSTRAP_NODE_ID")
        claim.job_id = environ.get("I_MPI_HYDRA_UUID", "")
        asked = any(f"I_MPI_PIN_{name}" in environ for name in _INTEL_PINNING)
    else:
        asked = environ.get("HYDRA_USER_PROVIDED_BINDING") == "1"
    if asked:
        claim.intent = "asked"
    return True
