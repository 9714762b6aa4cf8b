"""Signs of a launcher where none was found: look-alike variables, and the process's ancestors."""

from __future__ import annotations

import os

from ..base import files, procfs
from ..base.errors import RankbindError
from ..base.hints import Mapping
from ..base.text import shown, whole_number
from . import nesting, rows
from .claim import Claim

_RANK_ENDINGS = ("_RANK", "_RANKID", "_RANK_ID", "_PROCID", "_PROC_ID")
_SIZE_ENDINGS = (
    "_SIZE", "_WORLD_SIZE", "_NRANKS", "_NUM_RANKS", "_NPROCS", "_NUM_PROCS", "_NTASKS",
)  # fmt: skip
# These are ranks even with no size beside them; LORA_RANK and its like are not.
_SURE_ENDINGS = (
    "_WORLD_RANK", "_GLOBAL_RANK", "_LOCAL_RANK", "_NODE_RANK", "_TASK_RANK", "_MPI_RANK",
    "_RANKID", "_PROCID",
)  # fmt: skip
_SURE_NAMES = ("ALPS_APP_PE", "PMI_ID", "MP_CHILD", "MPIRUN_RANK", "MPI_RANK", "GLOBAL_RANK")
_NOT_LAUNCHERS = ("SLURM_", "RANKBIND_", "PET_", "SKYPILOT_SETUP_")
_SCRIPTS_OWN = {"LSF_PM_TASKID": 1, "PBS_VNODENUM": 0}  # a job's script is its first task
_SPECIAL_STEPS = 0xFFFFFFF0  # Slurm's batch, extern and interactive steps lie from here on
_CONTAINER_INITS = ("appinit", "sinit")


def check_alone(alone: Claim, pid: int) -> None:
    """Raise or warn if a process that seems to run alone may be one of several."""
    _refuse_tpu_worker(alone.hostname)
    agents = [row._replace(daemons=row.agents) for row in rows.LAUNCHERS if row.agents]
    candidates = [*rows.LAUNCHERS, *agents]
    daemon = nesting.nearest_daemon(pid, candidates)
    if daemon and daemon.runs_script:  # a job's script inherits the variables of its submitter
        _refuse_lookalikes(alone.environ, inherited=procfs.environ(daemon.task) or {})
        return
    _refuse_lookalikes(alone.environ, inherited={})
    if daemon:
        owners = [row for row in candidates if daemon.belongs_to(row)]
        if not any(row.is_marked(alone.environ) for row in owners):
            _count_tasks(alone, daemon)
    elif pid:
        _check_hidden_ancestors(alone, pid)


def _refuse_lookalikes(environ: Mapping[str, str], inherited: Mapping[str, str]) -> None:
    for name, value in environ.items():
        if inherited.get(name) != value and (evidence := _as_rank(name, environ)):
            raise RankbindError(
                f"{evidence} looks like a rank under a launcher that rankbind does not know, "
                "so each process would train alone",
                "export RANK, WORLD_SIZE and MASTER_ADDR from it, or pass --launcher none",
            )


def _as_rank(name: str, environ: Mapping[str, str]) -> str:
    """The evidence that this variable holds a rank; empty if it does not seem to."""
    rank = whole_number(environ[name])
    if rank is None or name.startswith(_NOT_LAUNCHERS):
        return ""
    evidence = shown(name, environ[name])
    stems = [name.removesuffix(ending) for ending in _RANK_ENDINGS if name.endswith(ending)]
    sizes = (stem + ending for stem in stems for ending in _SIZE_ENDINGS)
    if size := next((size for size in sizes if size in environ), ""):
        several = (whole_number(environ[size]) or 0) > max(rank, 1)
        return f"{evidence} with {shown(size, environ[size])}" if several else ""
    if name in _SCRIPTS_OWN:
        return evidence if rank > _SCRIPTS_OWN[name] else ""
    return evidence if name in _SURE_NAMES or name.endswith(_SURE_ENDINGS) else ""


def _count_tasks(alone: Claim, daemon: nesting.Daemon) -> None:
    """A launcher is above us, but something has cleaned its variables away."""
    tasks = len(procfs.children_by_parent().get(daemon.pid, ()))
    if tasks > 1:
        raise _cleaned(f"{daemon.name} has started {tasks} processes on {alone.hostname}")
    if not os.isatty(0):  # what is typed into a terminal runs once
        raise _cleaned(f"{daemon.name} started this process, perhaps as one of several")
    evidence = f"{daemon.name} started this process, but none of its variables reached it"
    alone.doubts.append(("hidden-launcher", evidence))


def _check_hidden_ancestors(alone: Claim, pid: int) -> None:
    """In Apptainer's own PID namespace, a launcher shows only in what the container shares."""
    environ = alone.environ
    cleaned = "SINGULARITY_CONTAINER" in environ and environ.keys().isdisjoint(("USER", "LOGNAME"))
    if not cleaned or procfs.name(1) not in _CONTAINER_INITS or os.isatty(0):
        return
    if evidence := _slurm_step(pid) or _mpirun_descriptors():
        raise _cleaned(evidence)
    evidence = "this container hides both its caller's variables and its caller's processes"
    alone.doubts.append(("hidden-launcher", evidence))


def _slurm_step(pid: int) -> str:
    """Its cgroup names a process's step. Without cgroups, each step still has a socket."""
    folders = (files.read(f"/proc/{pid}/cgroup") or "").replace("\n", "/").split("/")
    if steps := [folder for folder in folders if folder.startswith("step_")]:
        is_srun = whole_number(steps[0].removeprefix("step_")) is not None
        return f"this process is in srun's cgroup {steps[0]}" if is_srun else ""
    for line in (files.read("/proc/net/unix") or "").splitlines():
        path = line.rpartition(" ")[2]  # SPOOL/NODE_JOB.STEP
        job, _, step = path.rpartition("_")[2].partition(".")
        is_step = job.isdigit() and step.isdecimal() and int(step) < _SPECIAL_STEPS
        if is_step and "slurm" in path.lower():
            return f"srun runs the step {job}.{step} on this host"
    return ""


def _mpirun_descriptors() -> str:
    opened = procfs.open_files()
    if os.isatty(1) and opened.get(2, "").startswith("pipe:"):
        return "this process has a terminal for its output alone, as Open MPI's ranks do"
    for descriptor, target in opened.items():
        if descriptor > 2 and target.startswith("socket:") and os.get_inheritable(descriptor):
            return "this process has inherited a socket, as mpiexec's ranks do"
    return ""


def _refuse_tpu_worker(hostname: str) -> None:
    """A plain TPU VM has no variables. Its name, such as t1v-n-0a1b2c3d-w-3, has its number."""
    stem, _, number = hostname.partition(".")[0].rpartition("-w-")
    if stem.startswith("t1v-n-") and whole_number(number):
        raise RankbindError(
            f"{hostname} is worker {number} of a TPU slice, but no variable says how many there "
            "are, so each would train alone",
            f"pass --nnodes N --node-rank {number} --master-addr {stem}-w-0, and likewise on the "
            "other workers; or --launcher none if the script finds them by itself",
        )


def _cleaned(evidence: str) -> RankbindError:
    return RankbindError(
        f"{evidence}, but no launcher's variables reached rankbind, so each would train alone",
        "put `rankbind run` in front of the container's command, or drop its --cleanenv or "
        "--containall; pass --launcher none if the processes are independent",
    )
