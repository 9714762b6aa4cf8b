"""One short command on hosts where a job already runs, without waiting for their resources."""

from __future__ import annotations

import re
import shutil

from ..base import hostlist
from ..base.errors import RankbindError, UsageError
from ..base.hints import Mapping, Record, Sequence
from ..base.text import clip
from ..launchers import allocations
from .dialects import SLURM, Engine
from .find import find
from .request import Request

_SRUN = SLURM._replace(program="srun")
_CONFIGURATION = ("SLURM_CONF", "SLURM_CONF_SERVER")
_ESSENTIAL = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "LANG", *_CONFIGURATION)
_JOB_ROW = re.compile(r"^job (\d+) (\d+) (\S+) (\S+) (\S+) ?(\S*)$", re.MULTILINE)
_HAS_PROCESSES = ("RUNNING", "COMPLETING", "STOPPED", "SUSPENDED")


class Route(Record):
    engine: Engine
    hosts: list[str]
    job: str = ""  # the Slurm job in which the command runs
    owner: str = ""  # that job's user id, if it may be another's
    variables: Sequence[str] = ()  # to pass on, where the engine must be told


class Listed(Record):
    """A job as `squeue` lists it. An array or a heterogeneous job has several."""

    number: str
    owner: str  # a user id
    state: str
    name: str  # as people know it, such as 4711_3
    user: str
    nodes: str

    @property
    def has_processes(self) -> bool:
        return self.state in _HAS_PROCESSES and bool(self.nodes)

    def route(self) -> Route:
        return Route(_SRUN, hostlist.expand(self.nodes), self.number, self.owner)


def job_query(jobs: Sequence[str], uid: int | None = None) -> list[str]:
    """The `squeue` command whose output `listed` reads. Without `jobs` it lists running jobs."""
    if wrong := [job for job in jobs if not re.fullmatch(r"[0-9]+([_+][0-9]+)?", job)]:
        raise UsageError(
            f"--job {clip(wrong[0])!r} is not a Slurm job's id", "take it from `squeue`, or say all"
        )
    if not shutil.which("squeue"):
        raise RankbindError(
            "--job needs Slurm's squeue and srun, which are not on PATH",
            "name the job's hosts with --hosts",
        )
    which = ["--states=all", f"--jobs={','.join(jobs)}"] if jobs else ["--states=running", "--all"]
    whose = [] if uid is None else [f"--user={uid}"]
    return ["squeue", "--noheader", *which, *whose, "--format=job %A %U %T %i %u %N"]


def listed(listing: str) -> list[Listed]:
    return [Listed(*row) for row in _JOB_ROW.findall(listing)]


def into_job(job: str, listing: str, only: Sequence[str]) -> list[Route]:
    """One route for each running part."""
    rows = listed(listing)
    if not rows:
        said = f" ({clip(listing.strip())})" if listing.strip() else ""
        raise RankbindError(f"Slurm lists no job {job}{said}", "take the id from `squeue`")
    routes = [row.route() for row in rows if row.has_processes]
    if not routes:
        raise RankbindError(f"job {job} is {rows[0].state.lower()}, not running")
    if not only:
        return routes
    held = {host for route in routes for host in route.hosts}
    if foreign := [host for host in only if host not in held]:
        raise UsageError(f"job {job} does not run on {clip(hostlist.fold(foreign))}")
    return [route._replace(hosts=[h for h in route.hosts if h in only]) for route in routes]


def to_hosts(hosts: Sequence[str], via: str | None, environ: Mapping[str, str]) -> Route:
    allocation = allocations.find(environ)
    job = allocation.job_id if allocation and allocation.scheduler == SLURM.name else ""
    engine = find(via, SLURM.name if job else "", False)
    if engine.name != SLURM.name:
        return Route(engine, list(hosts), variables=list(essential(environ)))
    if not job:
        raise RankbindError(
            "srun reaches hosts that are busy only through their job",
            "give --job, or load an MPI module",
        )
    return Route(engine, list(hosts), job)


def essential(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: environ[name] for name in _ESSENTIAL if name in environ}


def environment(environ: Mapping[str, str]) -> dict[str, str]:
    """Leave out the variables of the caller's own job, which an engine would take as options."""
    return {
        name: value
        for name, value in environ.items()
        if name in _CONFIGURATION
        or not name.startswith(("SLURM_", "SRUN_", "SQUEUE_", "RANKBIND_"))
    }


def command_line(route: Route, hosts: Sequence[str], command: Sequence[str]) -> list[str]:
    if not route.job:
        request = Request(dict.fromkeys(hosts, 1), command, "/", dict.fromkeys(route.variables, ""))
        return route.engine.invocation(request).words
    words = [route.engine.program, "--overlap", f"--jobid={route.job}", "--job-name=rankbind"]
    words += [f"--nodes={len(hosts)}", f"--ntasks={len(hosts)}", f"--nodelist={','.join(hosts)}"]
    words += ["--cpu-bind=none", "--mpi=none", "--kill-on-bad-exit=0", "--export=ALL", "--chdir=/"]
    return [*words, *command]
