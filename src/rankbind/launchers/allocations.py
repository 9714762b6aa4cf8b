"""Schedulers' allocations: a source of hosts and CPU counts, never of identity."""

from __future__ import annotations

from ..base import files, hostlist
from ..base.errors import RankbindError
from ..base.hints import Mapping, Sequence
from ..base.text import shown, whole_number


class Allocation:
    """The hosts and CPUs that a scheduler has given to the job. Each scheduler has a subclass."""

    scheduler: str
    id_variable: str
    sources: str  # the variables that may list its hosts, in order of preference

    def __init__(self, source: str, environ: Mapping[str, str]) -> None:
        self.source, self.environ = source, environ
        self.job_id = environ.get(self.id_variable, "")

    def slots(self) -> dict[str, int | None]:
        """The hosts in order, each with its task slots if stated. Read late: it may be a file."""
        from . import hostfile

        value = self.environ[self.source]
        if self.source.endswith("_HOSTS"):  # LSF's `a 2 b 1` or `a a b`; the others name files
            return hostfile.parse(",".join(value.split()), self.source)
        return hostfile.read(value)

    def granted_cpus(self, host: str) -> int | None:
        """At most how many CPUs the job was given on a host. None if the scheduler does not say."""
        try:
            return self._cpus(host) or None
        except RankbindError:
            return None

    def _cpus(self, host: str) -> int | None:
        raise NotImplementedError

    def _number(self, variable: str) -> int:
        return whole_number(self.environ.get(variable, "")) or 0

    def _columns(self, variable: str) -> list[tuple[str, str]]:
        """The first two words of each line of the file that the variable names."""
        lines = (files.read(self.environ.get(variable, "")) or "").splitlines()
        return [(words[0], words[1]) for words in map(str.split, lines) if len(words) > 1]


class _Slurm(Allocation):
    scheduler, id_variable = "slurm", "SLURM_JOB_ID"
    sources = "SLURM_JOB_NODELIST SLURM_NODELIST"

    def slots(self) -> dict[str, int | None]:
        slots: dict[str, int | None] = dict.fromkeys(slurm_hosts(self.environ, self.source))
        # Without a task option, SLURM_TASKS_PER_NODE merely counts CPUs.
        if "SLURM_NTASKS" in self.environ:
            slots.update(self._by_host("SLURM_TASKS_PER_NODE"))
        return slots

    def _cpus(self, host: str) -> int | None:
        # A heterogeneous step replaces the list of hosts, so that the counts no longer line up.
        is_heterogeneous = "SLURM_HET_SIZE" in self.environ
        counts = [] if is_heterogeneous else self._by_host("SLURM_JOB_CPUS_PER_NODE")
        # SLURM_CPUS_ON_NODE comes second: under mpirun it is another node's, or a daemon's step's.
        return _count_on(host, counts) or self._number("SLURM_CPUS_ON_NODE")

    def _by_host(self, variable: str) -> list[tuple[str, int]]:
        """Empty unless the variable has one count for each host."""
        if variable not in self.environ:
            return []
        hosts, counts = slurm_hosts(self.environ, self.source), slurm_counts(self.environ, variable)
        return list(zip(hosts, counts, strict=True)) if len(counts) == len(hosts) else []


class _Pbs(Allocation):
    scheduler, id_variable, sources = "pbs", "PBS_JOBID", "PBS_NODEFILE"

    def _cpus(self, host: str) -> int | None:
        """The node file has a line for each process, and NCPUS counts the threads of one.

        Without `ompthreads` NCPUS is the whole chunk's, so the product can be too high. Torque,
        which sets PBS_NUM_PPN, writes a line for each CPU.
        """
        threads = 1 if "PBS_NUM_PPN" in self.environ else self._number("NCPUS")
        lines = (files.read(self.environ[self.source]) or "").split()
        return _count_on(host, [(name, threads) for name in lines])


class _Lsf(Allocation):
    scheduler, id_variable = "lsf", "LSB_JOBID"
    sources = "LSB_MCPU_HOSTS LSB_DJOB_HOSTFILE LSB_DJOB_RANKFILE LSB_HOSTS"

    def slots(self) -> dict[str, int | None]:
        hosts = super().slots()
        first, *rest = (count or 1 for count in hosts.values())
        if self._has_launch_node() and first == 1 and rest and min(rest) > 1:
            del hosts[next(iter(hosts))]
        return hosts

    def _cpus(self, host: str) -> int | None:
        """A slot is a CPU, unless the job asked for an affinity."""
        if self._has_launch_node():
            return None  # whole nodes, whose slots leave out the hardware threads
        # A line for each task: its host, then its CPUs with commas between them.
        if tasks := self._columns("LSB_AFFINITY_HOSTFILE"):
            return _count_on(host, [(name, len(cpus.split(","))) for name, cpus in tasks])
        if self.environ.get("LSB_BIND_CPU_LIST"):
            return None  # LSF has bound the job, so its CPU mask is more exact than its slots
        if self.source == "LSB_MCPU_HOSTS":  # the host file's parser is slow to import
            words = self.environ[self.source].split()
            counts = [whole_number(word) or 0 for word in words[1::2]]
            return _count_on(host, list(zip(words[::2], counts, strict=False)))
        return _count_on(host, [(name, count or 1) for name, count in self.slots().items()])

    def _has_launch_node(self) -> bool:
        """Only jsrun's sites put one in front of the job's hosts. It runs no rank."""
        return "JSM_NAMESPACE_RANK" in self.environ or "CSM_ALLOCATION_ID" in self.environ


class _GridEngine(Allocation):
    scheduler, id_variable = "grid-engine", "JOB_ID"
    sources = "PE_HOSTFILE NSLOTS"  # without a parallel environment it has only NSLOTS

    def slots(self) -> dict[str, int | None]:
        return {"localhost": None} if self.source == "NSLOTS" else super().slots()

    def _cpus(self, host: str) -> int | None:
        # Host, slots, queue and binding. A host has a line for each of its queues.
        if lines := self._columns("PE_HOSTFILE"):
            return _count_on(host, [(name, whole_number(slots) or 0) for name, slots in lines])
        # Only the first host may have that file. Each other host holds at least one slot.
        others = (self._number("NHOSTS") or 1) - 1
        return max(self._number("NSLOTS") - others, 0)


def find(environ: Mapping[str, str]) -> Allocation | None:
    for kind in (_Slurm, _Pbs, _Lsf, _GridEngine):
        for source in kind.sources.split():
            if environ.get(source):
                return kind(source, environ)
    return None


def position(hosts: Sequence[str], host: str) -> int | None:
    if host in hosts:
        return hosts.index(host)
    names = [hostlist.short_name(name) for name in hosts]
    wanted = hostlist.short_name(host)
    return names.index(wanted) if wanted in names else None


def _count_on(host: str, counts: Sequence[tuple[str, int]]) -> int | None:
    """The sum of a host's counts. A host that is not listed gets the smallest host's sum."""
    totals: dict[str, int] = {}
    for name, count in counts:
        totals[name] = totals.get(name, 0) + count
    here = position(list(totals), host)
    return min(totals.values(), default=None) if here is None else list(totals.values())[here]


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
