"""The variables by which unchanged scripts learn their job. Pure."""

from __future__ import annotations

from ..base.records import TYPE_CHECKING
from ..base.text import whole_number

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from .rank import Placed, Rank

    Changes = dict[str, str | None]  # None removes the variable

_MPI_IDENTITY = (
    "OMPI_COMM_WORLD_", "OMPI_WORLD_", "OMPI_UNIVERSE_SIZE", "OMPI_MCA_ess", "OMPI_MCA_orte_",
    "OMPI_APP_CTX_", "OMPI_NUM_APP_CTX", "OMPI_FIRST_RANKS", "OMPI_MCA_num_procs", "OMPI_MCA_pmix",
    "PRTE_LAUNCHED", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE", "PMI_FD",
    "PMI_ID", "PMI_PORT", "PMI_LOCAL_", "PMI_JOBID", "PMIX_RANK", "PMIX_ID", "PMIX_NAMESPACE",
    "PMIX_SERVER_URI", "I_MPI_PIN_INFO", "I_MPI_PIN_MAPPING", "MV2_COMM_WORLD_", "MVP_COMM_WORLD_",
    "JSM_NAMESPACE_", "PALS_RANKID", "PALS_LOCAL_",
)  # fmt: skip
_FORCE_CPU = {"PL_TRAINER_ACCELERATOR": "cpu", "LT_ACCELERATOR": "cpu", "DS_ACCELERATOR": "cpu"}
_FORCE_CPU["JAX_PLATFORMS"] = "cpu"
_TORCH_DEVICE_TYPES = {"nvidia": "cuda", "amd": "cuda", "intel": "xpu", "gaudi": "hpu"}


def torch_device_type(vendor: str) -> str:
    return _TORCH_DEVICE_TYPES.get(vendor, "cpu")


def without_mpi_identity(environ: Mapping[str, str]) -> Changes:
    """For the children of one MPI rank, which must not pose as that rank."""
    return {name: None for name in environ if name.startswith(_MPI_IDENTITY)}


def identity(me: Rank) -> Changes:
    values = {
        "RANK": me.rank,
        "WORLD_SIZE": me.world_size,
        "LOCAL_RANK": me.local_rank,
        "LOCAL_WORLD_SIZE": me.local_world_size,
        "GROUP_RANK": me.node_rank,
        "GROUP_WORLD_SIZE": me.num_nodes,
        "NODE_RANK": me.node_rank,
        "MASTER_ADDR": me.master_addr,
        "MASTER_PORT": me.master_port,
    }
    if me.role == "alone":  # the script may start ranks of its own, which would inherit these
        del values["LOCAL_RANK"], values["LOCAL_WORLD_SIZE"]
    if me.launcher == "lightning":  # it tells its own children by the absence of RANK
        del values["RANK"]
    return {name: None if value is None else str(value) for name, value in values.items()}


def devices(me: Rank) -> Changes:
    return {
        "RANKBIND_DEVICE_INDEX": None if me.device_index is None else str(me.device_index),
        "RANKBIND_NICS": ",".join(me.nics) or None,
    }


def frameworks(placed: Placed, environ: Mapping[str, str], chose_cpu: bool) -> dict[str, str]:
    """Defaults for Lightning, Accelerate and DeepSpeed. The caller keeps what the user has set."""
    me = placed.me
    values: dict[str, object] = dict(_FORCE_CPU) if chose_cpu else {}
    in_job = me.role == "rank" and placed.joined and me.launcher != "lightning"
    if chose_cpu or (in_job and placed.vendor == "cpu"):
        values["ACCELERATE_USE_CPU"] = "true"
    if in_job:
        values |= {
            "LOCAL_SIZE": me.local_world_size,
            "CROSS_RANK": me.node_rank,
            "CROSS_SIZE": me.num_nodes,
        }
        values |= dict.fromkeys(("PL_TRAINER_NUM_NODES", "LT_NUM_NODES"), me.num_nodes)
        if placed.vendor not in _TORCH_DEVICE_TYPES or not _may_drive_all(placed):
            # Never more than it sees, or Lightning would fail before we can explain.
            count = min(me.local_world_size or 0, placed.visible_devices or 1 << 30) or None
            values |= dict.fromkeys(("PL_TRAINER_DEVICES", "LT_DEVICES"), count)
        if not slurm_tells_lightning(placed, environ):
            # Otherwise it would believe a batch script, or load MPI.
            values["TORCHELASTIC_RUN_ID"] = "rankbind"
        visible, kind = placed.visible_devices, torch_device_type(placed.vendor)
        if visible and (me.local_rank or 0) % visible != me.device_index:
            values["ACCELERATE_TORCH_DEVICE"] = f"{kind}:{me.device_index}"
    return {name: str(value) for name, value in values.items() if value is not None}


def _may_drive_all(placed: Placed) -> bool:
    return placed.me.local_world_size == 1 and len(placed.me.device_indexes) > 1


def slurm_tells_lightning(placed: Placed, environ: Mapping[str, str]) -> bool:
    """Whether its Slurm environment would be right. Only that one requeues a pre-empted job."""
    me = placed.me
    stated = {"PROCID": me.rank, "NTASKS": me.world_size, "LOCALID": me.local_rank}
    stated |= {"NODEID": me.node_rank, "NNODES": me.num_nodes}
    return (
        me.launcher == "slurm"
        and placed.even
        and environ.get("SLURM_JOB_NAME") not in ("bash", "interactive")
        and all(environ.get(f"SLURM_{name}") == str(value) for name, value in stated.items())
    )


def one_ccl(
    me: Rank, masks: Sequence[frozenset[int]], environ: Mapping[str, str]
) -> dict[str, str]:
    """By default oneCCL pins its workers to the machine's last CPUs, whoever owns them."""
    workers = min(whole_number(environ.get("CCL_WORKER_COUNT", "")) or 1, 1024)
    cpus = [sorted(mask)[-1 - worker % len(mask)] for mask in masks for worker in range(workers)]
    values = {"CCL_LOCAL_RANK": str(me.local_rank), "CCL_LOCAL_SIZE": str(me.local_world_size)}
    values["CCL_PROCESS_LAUNCHER"] = "none"  # or it would not read those two
    return {**values, "CCL_WORKER_AFFINITY": ",".join(map(str, cpus))} if cpus else values
