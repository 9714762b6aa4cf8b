"""Slurm, PBS, LSF and Grid Engine allocations: a source of hosts, never of identity."""

from __future__ import annotations

from ..base import hostlist
from ..base.errors import RankbindError
from ..base.records import TYPE_CHECKING, Record
from ..base.text import shown, whole_number

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

# The scheduler, its job id, and where it lists hosts, in order of preference.
_SCHEDULERS = (
    ("slurm", "SLURM_JOB_ID", ("SLURM_JOB_NODELIST", "SLURM_NODELIST")),
    ("pbs", "PBS_JOBID", ("PBS_NODEFILE",)),
    ("lsf", "LSB_JOBID", ("LSB_MCPU_HOSTS", "LSB_DJOB_HOSTFILE", "LSB_DJOB_RANKFILE", "LSB_HOSTS")),
    ("grid-engine", "JOB_ID", ("PE_HOSTFILE",)),
)


class Allocation(Record):
    scheduler: str
    job_id: str
    source: str
    environ: Mapping[str, str]

    def slots(self) -> dict[str, int | None]:
        """The hosts in order, each with its task slots if stated. Read late: it may be a file."""
        if self.scheduler == "slurm":
            return _slurm_slots(self.environ, self.source)
        from . import hostfile

        value = self.environ[self.source]
        if self.source == "LSB_MCPU_HOSTS":
            words = value.split()
            lines = (" ".join(words[start : start + 2]) for start in range(0, len(words), 2))
            slots = hostfile.parse("\n".join(lines), self.source)
        elif self.source == "LSB_HOSTS":
            slots = hostfile.parse("\n".join(value.split()), self.source)
        else:
            slots = hostfile.read(value)
        first, *rest = (count or 1 for count in slots.values())
        # Only jsrun's sites put a launch node, which runs no rank, in front.
        jsrun = "JSM_NAMESPACE_RANK" in self.environ or "CSM_ALLOCATION_ID" in self.environ
        if self.scheduler == "lsf" and jsrun and first == 1 and rest and min(rest) > 1:
            del slots[next(iter(slots))]
        return slots

    def granted_cpus(self, host: str) -> int | None:
        """How many CPUs the job was given on a host. None if the scheduler does not say."""
        try:
            if self.scheduler == "pbs":
                return whole_number(self.environ.get("NCPUS", ""))
            slots = self.slots()
            counts: Sequence[int | None] = list(slots.values())
            if self.scheduler == "slurm":
                counts = slurm_counts(self.environ, "SLURM_JOB_CPUS_PER_NODE")
            here = position(list(slots), host)
            return min(count or 1 for count in counts) if here is None else counts[here] or 1
        except (RankbindError, LookupError):
            return whole_number(self.environ.get("SLURM_CPUS_ON_NODE", ""))


def find(environ: Mapping[str, str]) -> Allocation | None:
    for scheduler, job_id, sources in _SCHEDULERS:
        for source in sources:
            if environ.get(source):
                return Allocation(scheduler, environ.get(job_id, ""), source, environ)
    return None


def position(hosts: Sequence[str], host: str) -> int | None:
    if host in hosts:
        return hosts.index(host)
    names = [hostlist.short_name(name) for name in hosts]
    wanted = hostlist.short_name(host)
    return names.index(wanted) if wanted in names else None


def slurm_hosts(environ: Mapping[str, str], variable: str) -> list[str]:
    try:
        return list(dict.fromkeys(hostlist.expand(environ[variable])))
    except RankbindError as error:
        raise RankbindError(f"{variable}={error.message}", "correct or unset it") from None


def slurm_counts(environ: Mapping[str, str], variable: str) -> list[int]:
    """Slurm's run-length counts: `2(x3),1` is 2, 2, 2, 1."""
    counts: list[int] = []
    for part in environ[variable].split(","):
        value, repeated, tail = part.partition("(x")
        count, times = whole_number(value), whole_number(tail[:-1]) if repeated else 1
        unclosed = repeated and not tail.endswith(")")
        if not count or not times or unclosed or len(counts) + times > hostlist.MAX_HOSTS:
            raise RankbindError(
                f"{shown(variable, environ[variable])} is not a list of counts such as 2(x3),1 "
                f"for at most {hostlist.MAX_HOSTS:,} hosts",
                "correct or unset it",
            )
        counts += [count] * times
    return counts


def _slurm_slots(environ: Mapping[str, str], source: str) -> dict[str, int | None]:
    hosts = slurm_hosts(environ, source)
    # Without a task option, SLURM_TASKS_PER_NODE merely counts CPUs.
    asked = "SLURM_NTASKS" in environ and "SLURM_TASKS_PER_NODE" in environ
    counts = slurm_counts(environ, "SLURM_TASKS_PER_NODE") if asked else []
    return (
        dict(zip(hosts, counts, strict=True)) if len(counts) == len(hosts) else dict.fromkeys(hosts)
    )
