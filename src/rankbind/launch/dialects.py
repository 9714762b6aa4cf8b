"""The engines that `launch` speaks to, and each one's command for a job."""

from __future__ import annotations

from ..base.errors import UsageError
from ..base.hints import Callable, Record
from . import slurm
from .request import HOSTFILE, Invocation, Request

# Open MPI passes on only the variables that it is told to. These describe one host, one login or
# one launcher, and would be wrong on the other hosts.
_STAY_BEHIND = (
    "SLURM_", "SLURMD_", "SRUN_", "PMI_", "PMIX_", "PRTE_", "OMPI_", "PBS_", "LSB_", "SSH_",
    "BASH_FUNC_", "XDG_SESSION_",
)  # fmt: skip
_THIS_HOSTS = (
    "HOSTNAME", "HOST", "DISPLAY", "PWD", "OLDPWD", "SHLVL", "_", "TMPDIR", "LS_COLORS",
    "XDG_RUNTIME_DIR", "XDG_SEAT", "XDG_VTNR",
)  # fmt: skip
_PBS_JOB = ("PBS_JOBID", "PBS_JOBNAME", "PBS_ARRAY", "PBS_O_")
_WHOLE_JOBS = (*_PBS_JOB, "LSB_JOBID", "LSB_JOBINDEX", "LSB_JOBNAME")  # these hold on every host


class Engine(Record):
    """One engine's row. Its name is that of its launcher's row, whose aliases hold here too."""

    name: str
    programs: tuple[str, ...]
    dialect: Callable[[str, Request], Invocation]  # from the program's path
    # What `--version` prints. Schedulers' programs have none: they are known by name, not run.
    banners: tuple[str, ...] = ()
    uses_ssh: bool = False
    hostfile_variables: tuple[str, ...] = ()  # each may name its default host file
    # For an engine whose own status hides the failed rank's: the tasks' statuses in its stderr.
    reported_statuses: Callable[[str], list[int]] | None = None
    program: str = ""  # the one that was found

    def invocation(self, request: Request) -> Invocation:
        invocation = self.dialect(self.program, request)
        # A default host file would add to the request's hosts, or filter them.
        defaults = [name for name in self.hostfile_variables if name in request.environ]
        return invocation._replace(unset=[*defaults, *invocation.unset])


def _openmpi(program: str, request: Request) -> Invocation:
    """Also for PRRTE's prterun, which takes the same flags."""
    hostfile = ""
    if request.users or request.ports:  # --host takes no port, and a user crashes version 4
        for host, count in request.tasks.items():
            port = f" port={request.ports[host]}" if host in request.ports else ""
            hostfile += f"{request.login(host)} slots={count}{port}\n"
    listed = ",".join(f"{host}:{count}" for host, count in request.tasks.items())
    words = [program, "-n", str(request.total)]
    words += ["--hostfile", HOSTFILE] if hostfile else ["--host", listed]
    mapping = f"ppr:{request.per_host}:node" if request.per_host else "slot"
    words += request.unless_given("--map-by", mapping)
    words += request.unless_given("--bind-to", "none")
    words += ["--wdir", request.directory]
    for name in sorted(filter(_travels, request.environ)):
        words += ["-x", name]
    return Invocation([*words, *request.flags, *request.command], hostfile=hostfile)


def _travels(name: str) -> bool:
    if not name.isidentifier() or name in _THIS_HOSTS:
        return False
    return name.startswith(_WHOLE_JOBS) or not name.startswith(_STAY_BEHIND)


def _logins(request: Request) -> dict[str, int]:
    """The tasks by `user@host`, which Hydra hands to ssh as it is."""
    if request.ports:
        raise UsageError(
            f"the host file gives a port for {next(iter(request.ports))}, which Hydra cannot take",
            "move it to `Port` in ~/.ssh/config",
        )
    return {request.login(host): count for host, count in request.tasks.items()}


def _mpich(program: str, request: Request) -> Invocation:
    """For MPICH's Hydra, which MVAPICH also ships."""
    tasks = _logins(request)
    words = [program, "-n", str(request.total), "-hosts"]
    if request.per_host:
        words += [",".join(tasks), "-ppn", str(request.per_host)]
    else:
        words.append(",".join(f"{host}:{count}" for host, count in tasks.items()))
    words += ["-genvall", "-wdir", request.directory, *request.unless_given("-bind-to", "none")]
    return Invocation([*words, *request.flags, *request.command])


def _intel(program: str, request: Request) -> Invocation:
    tasks = _logins(request)
    words = [program, "-genv", "I_MPI_PIN=off"]
    # Inside an allocation Intel MPI would otherwise ignore -ppn.
    words += ["-genv", "I_MPI_JOB_RESPECT_PROCESS_PLACEMENT=off"]
    words += ["-genvall", "-gwdir", request.directory, *request.flags]
    if request.per_host:
        words += ["-n", str(request.total), "-hosts", ",".join(tasks)]
        return Invocation([*words, "-ppn", str(request.per_host), *request.command])
    for host, count in tasks.items():  # its -hosts silently ignores `host:count`
        words += ["-n", str(count), "-host", host, *request.command, ":"]
    return Invocation(words[:-1])


def _pals(program: str, request: Request) -> Invocation:
    words = [program, "-n", str(request.total), "--ppn", str(request.even_count("PALS"))]
    words += ["--hosts", ",".join(request.tasks), *request.unless_given("--cpu-bind", "none")]
    # By default it runs a copy of the program, which would not find its Python environment.
    words += ["--no-transfer", "--envall", "--wdir", request.directory]
    return Invocation([*words, *request.flags, *request.command])


def _flux(program: str, request: Request) -> Invocation:
    words = [program, "run", f"--nodes={len(request.tasks)}", "--exclusive"]
    words += [f"--tasks-per-node={request.even_count('Flux')}"]
    words += [f"--requires=host:{','.join(request.tasks)}", f"--cwd={request.directory}"]
    # By default a job is killed 30 s after its first task ends, even with status 0.
    words += ["--setopt=exit-on-error", "--setopt=exit-timeout=none"]
    return Invocation([*words, *request.flags, *request.command])


SLURM = Engine("slurm", ("srun",), slurm.invocation, reported_statuses=slurm.reported_statuses)
_ALL = (
    SLURM,
    Engine(
        "openmpi",
        ("mpirun", "mpiexec", "mpirun.openmpi", "prterun"),
        _openmpi,
        banners=("Open MPI", "OpenRTE", "PRRTE"),
        uses_ssh=True,
        hostfile_variables=("OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"),
    ),
    Engine(
        "intel-mpi",
        ("mpiexec", "mpiexec.hydra", "mpirun"),
        _intel,
        banners=("Intel(R) MPI",),
        uses_ssh=True,
        hostfile_variables=("I_MPI_HYDRA_HOST_FILE",),
    ),
    Engine(
        "mpich",
        ("mpiexec", "mpirun", "mpiexec.hydra", "mpiexec.mpich"),
        _mpich,
        banners=("HYDRA",),
        uses_ssh=True,
        hostfile_variables=("HYDRA_HOST_FILE",),
    ),
    Engine(
        "pals",
        ("mpiexec", "mpirun"),
        _pals,
        banners=("mpiexec version ", "mpirun version "),
        hostfile_variables=("PALS_HOSTFILE",),
    ),
    Engine("flux", ("flux",), _flux),
)
DIALECTS = {engine.name: engine for engine in _ALL}
