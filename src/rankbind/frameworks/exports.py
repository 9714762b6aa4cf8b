"""The variables by which unchanged scripts learn their job. Pure."""

from __future__ import annotations

from ..base.hints import Mapping, Sequence
from ..base.text import whole_number
from ..launchers import rows
from ..machine import vendors
from ..process.rank import Placed, Rank

Changes = dict[str, str | None]  # None removes the variable

_FORCE_CPU = {"PL_TRAINER_ACCELERATOR": "cpu", "LT_ACCELERATOR": "cpu", "DS_ACCELERATOR": "cpu"}
_FORCE_CPU["JAX_PLATFORMS"] = "cpu"


def _as_text(values: Mapping[str, object]) -> Changes:
    return {name: None if value is None else str(value) for name, value in values.items()}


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
    # Lightning recognises its own children by the absence of RANK.
    if rows.find(me.launcher).self_started:
        del values["RANK"]
    return _as_text(values)


def as_torchrun(me: Rank, attempt: int, max_restarts: int) -> Changes:
    """The variables that torchrun's workers get besides their identity."""
    values = {"ROLE_RANK": me.rank, "ROLE_WORLD_SIZE": me.world_size}
    values |= {"TORCHELASTIC_RESTART_COUNT": attempt, "TORCHELASTIC_MAX_RESTARTS": max_restarts}
    return _as_text(values)


def devices(me: Rank) -> Changes:
    return _as_text(
        {"RANKBIND_DEVICE_INDEX": me.device_index, "RANKBIND_NICS": ",".join(me.nics) or None}
    )


def on_cpu(placed: Placed, chose_cpu: bool) -> dict[str, str]:
    """Select CPU mode. Without it, Accelerate on CPUs would train separately in every process."""
    values = dict(_FORCE_CPU) if chose_cpu else {}
    in_job = placed.me.role == "node" or _is_joined_rank(placed)
    if chose_cpu or (in_job and placed.vendor == "cpu"):
        values["ACCELERATE_USE_CPU"] = "true"
    return values


def _is_joined_rank(placed: Placed) -> bool:
    me = placed.me
    return me.role == "rank" and placed.joined and not rows.find(me.launcher).self_started


def frameworks(placed: Placed, environ: Mapping[str, str], chose_cpu: bool) -> dict[str, str]:
    """Defaults for Lightning, Accelerate and DeepSpeed. The caller keeps what the user has set."""
    me = placed.me
    values: dict[str, object] = {**on_cpu(placed, chose_cpu)}
    if _is_joined_rank(placed):
        values |= {"LOCAL_SIZE": me.local_world_size}
        values |= {"CROSS_RANK": me.node_rank, "CROSS_SIZE": me.num_nodes}
        values |= _lightning_defaults(placed, environ)
        vendor, visible = vendors.find(placed.vendor), placed.visible_devices
        picks_another = visible and (me.local_rank or 0) % visible != me.device_index
        if picks_another and vendor and vendor.torch_device:
            values["ACCELERATE_TORCH_DEVICE"] = f"{vendor.torch_device}:{me.device_index}"
    return {name: str(value) for name, value in values.items() if value is not None}


def _lightning_defaults(placed: Placed, environ: Mapping[str, str]) -> dict[str, object]:
    me = placed.me
    nodes, devices = me.num_nodes, me.local_world_size
    if placed.virtual_local_rank:  # LOCAL_RANK is Lightning's device, so each rank is a node
        nodes, devices = me.world_size, 1
    elif devices == 1 and len(me.device_indexes) > 1 and vendors.find(placed.vendor):
        devices = None  # a node's only rank may drive all of its devices
    elif devices and placed.visible_devices:
        # Never more devices than the rank sees, or Lightning would fail before we can explain why.
        devices = min(devices, placed.visible_devices)
    values: dict[str, object] = dict.fromkeys(("PL_TRAINER_NUM_NODES", "LT_NUM_NODES"), nodes)
    values |= dict.fromkeys(("PL_TRAINER_DEVICES", "LT_DEVICES"), devices)
    # Without torchrun's variable, Lightning would trust a batch script's variables, or load MPI.
    if not _slurm_environment_fits(placed, environ):
        values["TORCHELASTIC_RUN_ID"] = "rankbind"
    return values


def lightning_overrides(placed: Placed, environ: Mapping[str, str]) -> dict[str, str]:
    """Set SLURM_NTASKS_PER_NODE, without which Lightning refuses to run under `srun -n`.

    A value that is inherited from the batch script may be wrong for this step.
    """
    if placed.me.role == "rank" and _slurm_environment_fits(placed, environ):
        return {"SLURM_NTASKS_PER_NODE": str(placed.me.local_world_size)}
    return {}


def _slurm_environment_fits(placed: Placed, environ: Mapping[str, str]) -> bool:
    """Whether Lightning's SLURMEnvironment would be right. Only it requeues a preempted job."""
    me = placed.me
    stated = {"PROCID": me.rank, "NTASKS": me.world_size, "LOCALID": me.local_rank}
    stated |= {"NODEID": me.node_rank, "NNODES": me.num_nodes}
    return (
        rows.find(me.launcher).requeues
        and placed.even
        and not placed.virtual_local_rank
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
    values["CCL_PROCESS_LAUNCHER"] = "none"  # or oneCCL ignores the two above
    return {**values, "CCL_WORKER_AFFINITY": ",".join(map(str, cpus))} if cpus else values
