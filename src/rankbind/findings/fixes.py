"""Fixes in the dialect of the launcher in use."""

from __future__ import annotations

PREFIX = "start the command with `rankbind run`"
OWN_DEVICE = "select the device by RANKBIND_DEVICE_INDEX, or add `--isolate-device` to rankbind run"
_HYDRA_BLOCKS = "pass `-ppn N` to mpiexec, with N the ranks of a node"


def more_cpus(launcher: str, cores_per_task: int) -> str:
    return {
        "slurm": f"add `--cpus-per-task={cores_per_task}` to srun",
        "openmpi": "add `--bind-to none` to mpirun",
        "mpich": "add `-bind-to none` to mpiexec",
        "intel-mpi": "add `-genv I_MPI_PIN=off` to mpiexec",
        "mvapich": "set `MV2_ENABLE_AFFINITY=0`",
        "pals": f"add `--depth={cores_per_task} --cpu-bind=depth` to mpiexec",
        "jsrun": f"add `--cpu_per_rs={cores_per_task} --bind=rs` to jsrun",
        "flux": f"add `--cores-per-task={cores_per_task}` to flux run",
    }.get(launcher, "remove the taskset, numactl or cpuset that narrows the job")


def apart_from_other_jobs(launcher: str) -> str:
    if launcher in ("openmpi", "mpich", "intel-mpi", "mvapich"):  # each job begins at core 0
        return f"{more_cpus(launcher, 1)}, in each job"
    return "start the jobs on different CPUs"


def consecutive_ranks(launcher: str) -> str:
    return {
        "slurm": "add `--distribution=block` to srun",
        "openmpi": "replace `--map-by node` with `--map-by slot`",
        "mpich": _HYDRA_BLOCKS,
        "intel-mpi": _HYDRA_BLOCKS,
        "flux": "add `--taskmap=block` to flux run",
    }.get(launcher, "number each node's ranks one after another")


def even_nodes(launcher: str) -> str:
    return {
        "slurm": "srun --ntasks-per-node=N",
        "openmpi": "mpirun --map-by ppr:N:node",
        "mpich": "mpiexec -ppn N",
        "intel-mpi": "mpiexec -ppn N",
        "pals": "mpiexec --ppn N",
    }.get(launcher, "the same --per-node or --nproc-per-node on every node")


def all_devices_visible(launcher: str) -> str:
    if launcher == "slurm":
        return "srun --gpus-per-node=N in place of --gpus-per-task and --gpu-bind"
    return "no --isolate-device and no per-rank CUDA_VISIBLE_DEVICES"
