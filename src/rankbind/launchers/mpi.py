"""Readers for the ranks of MPI launchers."""

from __future__ import annotations

from ..base.errors import RankbindError
from . import allocations
from .claim import Claim, NotThisLauncher

_INTEL_PINNING = ("DOMAIN", "PROCESSOR_LIST", "PROCESSOR_EXCLUDE_LIST", "ORDER", "CELL")


def openmpi(claim: Claim) -> None:
    """Open MPI 4 and 5, also as Azure ML and the Kubeflow MPI Operator start it."""
    # OMPI_COMM_WORLD_NODE_RANK counts ranks within a node; it is not the node's number.
    _read_ranks(claim, "OMPI_COMM_WORLD")
    if not _maps_by_list(claim):
        claim.take(num_nodes="OMPI_MCA_orte_num_nodes")
    claim.take(job_id="PMIX_NAMESPACE OMPI_MCA_ess_base_jobid", own_name="PMIX_HOSTNAME")
    claim.take(secret="OMPI_MCA_orte_precondition_transports", master_addr="AZ_BATCH_MASTER_NODE")


def _read_ranks(claim: Claim, prefix: str) -> None:
    claim.require(rank=f"{prefix}_RANK", world_size=f"{prefix}_SIZE")
    claim.take(local_rank=f"{prefix}_LOCAL_RANK", local_world_size=f"{prefix}_LOCAL_SIZE")


def _maps_by_list(claim: Claim) -> bool:
    """Given a host for each rank, version 4 counts lines where it should count nodes."""
    environ = claim.environ
    mappers = f"{environ.get('OMPI_MCA_rmaps')} {environ.get('OMPI_MCA_rmaps_base_mapping_policy')}"
    has_file = "OMPI_MCA_orte_rankfile" in environ or "OMPI_MCA_rmaps_rank_file_path" in environ
    return has_file or "seq" in mappers.lower() or "rank_file" in mappers


def hydra(claim: Claim) -> None:
    """Hydra, the mpiexec of MPICH, Intel MPI and their relatives."""
    environ = claim.environ
    claim.require(local_rank="MPI_LOCALRANKID")
    if "PMI_ID" in environ and "PMI_RANK" not in environ:
        _read_port_mode(claim)
    else:
        claim.require(rank="PMI_RANK", world_size="PMI_SIZE")
    claim.take(local_world_size="MPI_LOCALNRANKS")
    claim.take(own_name="PMI_HOSTNAME HYDRA_BSTRAP_LOCALHOST MPIR_CVAR_CH3_INTERFACE_HOSTNAME")
    if "I_MPI_HYDRA_UUID" in environ or "HYDRA_BSTRAP_NODE_ID" in environ:
        claim.launcher = "intel-mpi"
        claim.take(node_rank="HYDRA_BSTRAP_NODE_ID", job_id="I_MPI_HYDRA_UUID")
        asked = any(f"I_MPI_PIN_{name}" in environ for name in _INTEL_PINNING)
    else:
        # MPICH has no job id, but all of a job's proxies report to one `host:port`.
        words = claim.daemon_command
        if "--control-port" in words[:-1]:
            claim.job_id = words[words.index("--control-port") + 1]
        asked = environ.get("HYDRA_USER_PROVIDED_BINDING") == "1"
    if asked:
        claim.intent = "asked"


def _read_port_mode(claim: Claim) -> None:
    """With -pmi-port only a PMI client is told the world size, unless a script states it."""
    claim.require(rank="PMI_ID")
    claim.take(world_size="PMI_SIZE")
    if claim.world_size is None and claim.environ.get("RANK") == claim.environ["PMI_ID"]:
        claim.take(world_size="WORLD_SIZE")
    if claim.world_size is None:
        raise RankbindError(
            f"{claim.cite('rank')} comes from `mpiexec -pmi-port`, which sets no PMI_SIZE",
            "drop -pmi-port, or export PMI_SIZE and MASTER_ADDR",
        )


def mvapich(claim: Claim) -> None:
    """MVAPICH's mpirun_rsh. Newer releases spell MV2_ as MVP_, and older ones have only PMI_ID.

    The server behind its PMI_PORT is left to the program's own MPI_Init.
    """
    if "MV2_COMM_WORLD_RANK" in claim.environ:
        _read_ranks(claim, "MV2_COMM_WORLD")
    elif "MVP_COMM_WORLD_RANK" in claim.environ:
        _read_ranks(claim, "MVP_COMM_WORLD")
    elif "PMI_ID" in claim.environ:
        claim.require(rank="PMI_ID", world_size="MPIRUN_NPROCS")
    else:
        raise NotThisLauncher
    claim.take(num_nodes="MV2_NUM_NODES_IN_JOB MVP_NUM_NODES_IN_JOB", job_id="MPIRUN_ID")


def jsrun(claim: Claim) -> None:
    """IBM's jsrun under LSF."""
    _read_ranks(claim, "JSM_NAMESPACE")
    claim.take(job_id="PMIX_NAMESPACE")
    if claim.channel:
        return  # PMIx is exact, even for a step on part of the allocation
    allocation = allocations.find(claim.environ)
    hosts = list(allocation.slots()) if allocation else []
    here = allocations.position(hosts, claim.hostname)
    if allocation and here is not None and claim.fits_on(len(hosts)):
        claim.put_hosts(hosts, allocation.source)
        claim.put("node_rank", here, allocation.source)


def any_pmi(claim: Claim) -> None:
    """Any other launcher that speaks PMI or PMIx."""
    if "PMI_RANK" in claim.environ:
        claim.require(rank="PMI_RANK", world_size="PMI_SIZE")
        claim.take(local_rank="PMI_LOCAL_RANK", local_world_size="PMI_LOCAL_SIZE")
        claim.take(job_id="PMI_JOBID")
    else:
        claim.require(rank="PMIX_RANK")
        claim.take(job_id="PMIX_NAMESPACE", own_name="PMIX_HOSTNAME")
        claim.channel = "pmix"
