"""Readers for the workers of torchrun, Horovod and Lightning, and for ranks numbered by hand."""

from __future__ import annotations

from ..base.hostlist import is_loopback
from ..base.text import whole_number
from .claim import Claim, NotThisLauncher

_OF_TORCHRUN = "RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE GROUP_RANK MASTER_ADDR MASTER_PORT"


def torchrun(claim: Claim) -> None:
    """Also `accelerate launch`, which runs it, and any agent that sets all of its variables."""
    has_all = all(name in claim.environ for name in _OF_TORCHRUN.split())
    if "TORCHELASTIC_RUN_ID" not in claim.environ and not has_all:
        raise NotThisLauncher
    claim.require(rank="RANK", world_size="WORLD_SIZE", local_rank="LOCAL_RANK")
    claim.take(local_world_size="LOCAL_WORLD_SIZE", job_id="TORCHELASTIC_RUN_ID")
    claim.take(node_rank="GROUP_RANK", num_nodes="GROUP_WORLD_SIZE")
    if claim.local_rank == 0:
        _read_true_local_rank(claim)


def _read_true_local_rank(claim: Claim) -> None:
    """With --virtual-local-rank every worker's LOCAL_RANK is 0."""
    rank, local_size = claim.rank or 0, claim.local_world_size or 1
    folders = claim.environ.get("TORCHELASTIC_ERROR_FILE", "").split("/")
    # That path ends in attempt_0/<local rank>/error.json.
    if len(folders) >= 3 and folders[-3].startswith("attempt_"):
        local_rank, source = whole_number(folders[-2]), "TORCHELASTIC_ERROR_FILE"
    elif claim.node_rank == 0 or claim.world_size == local_size * (claim.num_nodes or 1):
        local_rank, source = rank - local_size * (claim.node_rank or 0), "RANK"
    else:
        return
    if local_rank and 0 < local_rank < local_size:
        claim.put("local_rank", local_rank, source)


def horovod(claim: Claim) -> None:
    """Horovod's Gloo launcher. In MPI mode, the MPI launcher's own variables are read."""
    claim.require(rank="HOROVOD_RANK", world_size="HOROVOD_SIZE")
    claim.take(local_rank="HOROVOD_LOCAL_RANK", local_world_size="HOROVOD_LOCAL_SIZE")
    # The CROSS variables count only the hosts that have this local rank; all have a 0.
    if claim.local_rank == 0:
        claim.take(node_rank="HOROVOD_CROSS_RANK", num_nodes="HOROVOD_CROSS_SIZE")
    claim.take(job_id="HOROVOD_GLOO_RENDEZVOUS_PORT", secret="_HOROVOD_SECRET_KEY")
    claim.take(own_name="HOROVOD_HOSTNAME")


def lightning(claim: Claim) -> None:
    """Ranks that Lightning started itself: they have LOCAL_RANK and NODE_RANK, but no RANK."""
    claim.require(local_rank="LOCAL_RANK", world_size="WORLD_SIZE", node_rank="NODE_RANK")
    if claim.node_rank == 0:
        claim.require(rank="LOCAL_RANK")
        if is_loopback(claim.environ.get("MASTER_ADDR", "")):
            claim.put("num_nodes", 1, "MASTER_ADDR")


def manual(claim: Claim) -> None:
    """Variables set by hand, by a script, or by Azure ML's PyTorch distribution.

    None is required, since a launcher, a platform or an option may still give what is missing.
    """
    claim.take(rank="RANK", world_size="WORLD_SIZE")
    if claim.environ.get("LOCAL_RANK") != "-1":  # Hugging Face's way to say "unset"
        claim.take(local_rank="LOCAL_RANK")
    claim.take(local_world_size="LOCAL_WORLD_SIZE")
    claim.take(node_rank="GROUP_RANK NODE_RANK", num_nodes="GROUP_WORLD_SIZE NNODES")
    if claim.node_rank is not None:
        claim.node_key = f"node {claim.node_rank}"
        if claim.rank is None and claim.num_nodes is None:
            claim.take(num_nodes="NUM_NODES")
    if "AZUREML_RUN_ID" in claim.environ or "AZUREML_EXPERIMENT_ID" in claim.environ:
        claim.launcher = "azure-ml"
        claim.take(job_id="AZUREML_RUN_ID")
    if not claim.sources:
        raise NotThisLauncher
