"""The variables by which an unchanged Trainer or Fabric learns its job. Pure."""

from __future__ import annotations

from ..base.hints import Mapping
from ..launchers import rows
from ..machine import vendors
from ..process.rank import Placed


def defaults(placed: Placed, environ: Mapping[str, str]) -> dict[str, object]:
    """Defaults for a rank of a job. The caller keeps what the user has set."""
    me = placed.me
    nodes, devices = me.num_nodes, _devices(placed)
    if placed.virtual_local_rank:  # it takes LOCAL_RANK as the device, so each rank is a node
        nodes, devices = me.world_size, 1
    values: dict[str, object] = dict.fromkeys(("PL_TRAINER_NUM_NODES", "LT_NUM_NODES"), nodes)
    values |= dict.fromkeys(("PL_TRAINER_DEVICES", "LT_DEVICES"), devices)
    # Or Lightning would trust a batch script's variables, or load MPI.
    if not slurm_tells_it(placed, environ):
        values["TORCHELASTIC_RUN_ID"] = "rankbind"
    return values


def overrides(placed: Placed, environ: Mapping[str, str]) -> dict[str, str]:
    """Set SLURM_NTASKS_PER_NODE, without which Lightning refuses to run under `srun -n`.

    A value that is inherited from the batch script may be wrong for this step.
    """
    if placed.me.role == "rank" and slurm_tells_it(placed, environ):
        return {"SLURM_NTASKS_PER_NODE": str(placed.me.local_world_size)}
    return {}


def _devices(placed: Placed) -> int | None:
    me = placed.me
    may_drive_all = me.local_world_size == 1 and len(me.device_indexes) > 1
    if may_drive_all and vendors.find(placed.vendor):
        return None
    if me.local_world_size and placed.visible_devices:
        # Never more devices than the rank sees, or Lightning would fail before we can explain why.
        return min(me.local_world_size, placed.visible_devices)
    return me.local_world_size


def slurm_tells_it(placed: Placed, environ: Mapping[str, str]) -> bool:
    """Whether Lightning's SLURMEnvironment would be right.

    Only that one requeues a preempted job.
    """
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
