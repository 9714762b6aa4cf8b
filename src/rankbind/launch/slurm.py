"""srun's command for a job, and what srun says about the tasks that have failed."""

from __future__ import annotations

import re
import signal

from ..base.errors import UsageError
from ..base.hints import Mapping
from ..base.text import shown, whole_number
from ..launchers import allocations
from .request import Invocation, Request

# srun reads these as flags. They shape the allocation's own tasks, and clash with our step's shape.
_TASK_SHAPE = ("SLURM_NTASKS_PER_GPU", "SLURM_NTASKS_PER_TRES", "SLURM_CPUS_PER_GPU", "SLURM_HINT")
_TASK_GPUS = ("SLURM_GPUS_PER_TASK", "SLURM_TRES_PER_TASK", "SLURM_GPU_BIND", "SLURM_TRES_BIND")
_OF_A_STEP = ("SLURM_CPU_BIND", "SLURM_DISTRIBUTION")
_TASK_END = re.compile(r"srun: error: \S+: tasks? [\d,-]+: (.+?)(?: \(core dumped\))?$", re.M)
_ENDINGS = {
    **{signal.strsignal(number): 128 + number for number in signal.valid_signals()},
    "Out Of Memory": 128 + signal.SIGKILL,
}


def invocation(program: str, request: Request) -> Invocation:
    environ = request.environ
    allocation = allocations.find(environ)
    allocated = allocation.slots() if allocation and allocation.scheduler == "slurm" else {}
    words = [program, *_layout(request), *_cpus(request, allocated)]
    dropped = list(_TASK_SHAPE)
    if allocated and any(allocated.get(host) != count for host, count in request.tasks.items()):
        words += _gpus(request, allocated)
        dropped += _TASK_GPUS
    if allocated and "SLURM_STEP_ID" in environ:
        _check_is_first_task(environ)
        words.append("--overlap")  # or it would wait for the CPUs of the shell's own step
        dropped += [name for name in environ if name.startswith(_OF_A_STEP)]
    words += ["--kill-on-bad-exit=1", "--export=ALL", f"--chdir={request.directory}"]
    words += [*request.flags, *request.command]
    if not allocated:
        # srun's own --exclusive would take whole nodes, and then give each task one CPU of them.
        nodes = [f"--nodes={len(request.tasks)}", f"--nodelist={','.join(request.tasks)}"]
        words = [program.removesuffix("srun") + "salloc", "--quiet", "--exclusive", *nodes, *words]
    notes = []
    if "SLURM_HINT" in environ and "SLURM_THREADS_PER_CORE" not in environ:
        hint = shown("SLURM_HINT", environ["SLURM_HINT"])
        notes.append(f"srun does not get {hint}: ranks get whole cores, and one thread for each")
    return Invocation(words, [name for name in dropped if name in environ], notes=notes)


def _check_is_first_task(environ: Mapping[str, str]) -> None:
    if (task := environ.get("SLURM_PROCID", "0")) != "0":
        raise UsageError(
            f"srun has started `launch` as one of several tasks ({shown('SLURM_PROCID', task)}), "
            "and each would start the whole job",
            "after srun, write `rankbind run`",
        )


def _layout(request: Request) -> list[str]:
    tasks = request.tasks
    if request.per_host:
        shape = [f"--nodes={len(tasks)}", f"--ntasks-per-node={request.per_host}"]
        return [f"--ntasks={request.total}", *shape, f"--nodelist={','.join(tasks)}"]
    places = ",".join(host for host, count in tasks.items() for _ in range(count))
    return [f"--ntasks={request.total}", "--distribution=arbitrary", f"--nodelist={places}"]


def _cpus(request: Request, allocated: Mapping[str, int | None]) -> list[str]:
    if not allocated:
        return ["--cpu-bind=none"]
    cpus = dict.fromkeys(allocated, 1)
    if "SLURM_JOB_CPUS_PER_NODE" in request.environ:
        counts = allocations.slurm_counts(request.environ, "SLURM_JOB_CPUS_PER_NODE")
        cpus.update(zip(allocated, counts, strict=False))
    shares = {cpus.get(host, 0) // count for host, count in request.tasks.items()}
    if 0 in shares:
        return ["--cpus-per-task=1", "--overcommit"]
    return [f"--cpus-per-task={min(shares)}"]


def _gpus(request: Request, allocated: Mapping[str, int | None]) -> list[str]:
    """Ask for all of the job's GPUs, or a step with fewer tasks gets only those tasks' share."""
    per_task = _gpus_per_task(request.environ)
    if not per_task:
        return []
    counts = [per_task * (allocated.get(host) or 1) for host in request.tasks]
    return [f"--gpus-per-node={counts[0]}" if len(set(counts)) == 1 else f"--gpus={sum(counts)}"]


def _gpus_per_task(environ: Mapping[str, str]) -> int | None:
    """Slurm writes it as `a100:2`, or since 23.11 as `cpu=8,gres/gpu:a100=2`."""
    resources = environ.get("SLURM_TRES_PER_TASK", "").split(",")
    gpus = next((entry for entry in resources if re.match("gres[/:]gpu", entry)), "")
    return whole_number(re.split("[:=]", environ.get("SLURM_GPUS_PER_TASK") or gpus)[-1])


def reported_statuses(output: str) -> list[int]:
    statuses = (
        _ENDINGS.get(ending) or whole_number(ending.removeprefix("Exited with exit code "))
        for ending in _TASK_END.findall(output)
    )
    return list(filter(None, statuses))
