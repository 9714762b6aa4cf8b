"""Finding this user's ranks among the node's processes, by the variables they started with."""

from __future__ import annotations

import os
from collections.abc import Sequence

from ..base import files, procfs
from ..base.errors import RankbindError, UsageError
from ..base.options import Options
from ..base.records import Record
from ..findings.rules import forgot_srun
from ..process.rank import Placed
from ..startup import identity

_WRAPPERS = procfs.SHELLS | {"time", "timeout", "uv", "nohup", "slurm_script", "starter", "tini"}
_LAUNCHERS = ("srun", "mpirun", "mpiexec", "orte", "prte", "hydra_", "slurmstepd", "flux", "pals")
_HELPERS = ("resource_tracker", "rankbind.meeting", "compile_worker", "wandb", "torch_shm_manager")


class Process(Record):
    pid: int
    environ: dict[str, str]
    launcher: str = "none"
    rank: int | None = None
    world_size: int | None = None
    local_rank: int | None = None
    mask_launcher: str = "none"
    tasks: int | None = None  # of that launcher on this node
    placed: Placed | None = None

    @property
    def identity(self) -> tuple[object, ...] | None:
        return (
            None
            if self.launcher == "none"
            else (self.launcher, self.rank, self.local_rank, self.world_size)
        )


def _read(pid: int) -> Process | None:
    environ = procfs.environ(pid)
    if environ is None or procfs.stat(pid)[:1] in ([], ["Z"]):
        return None
    try:
        if placed := identity.earlier_placement(environ):
            me = placed.me
            where = (me.launcher, me.rank, me.world_size, me.local_rank)
            return Process(pid, environ, *where, placed.mask_launcher, me.local_world_size, placed)
        claim = identity.identify(environ, identity.this_host(), Options())
    except RankbindError:
        return Process(pid, environ)
    if claim.role != "rank":
        return Process(pid, environ)
    binder = claim.outer if claim.settled and claim.outer else claim
    where = (claim.launcher, claim.rank, claim.world_size, claim.local_rank)
    return Process(pid, environ, *where, binder.launcher, binder.local_world_size)


def _is_ours(pid: int) -> bool:
    try:
        return os.stat(f"/proc/{pid}").st_uid == os.getuid()
    except OSError:
        return False


def _is_rankbind(pid: int) -> bool:
    return any(
        os.path.basename(word) in ("rankbind", "rankbind.pyz") for word in procfs.command(pid)[:3]
    )


def _cpu_time(pid: int) -> int:
    return sum(map(int, procfs.stat(pid)[11:13]))


class Survey:
    def __init__(self, pids: Sequence[int]) -> None:
        """Without `pids`, all of this user's processes; otherwise those and their descendants."""
        self.children = procfs.children_by_parent()
        self.parents = {pid: parent for parent, pids in self.children.items() for pid in pids}
        self.named = [_process_of(pid) for pid in pids]
        scope = [*self.named, *procfs.descendants(self.named, self.children)]
        scope = scope or list(filter(_is_ours, files.numbered("/proc")))
        self._own_line = {os.getpid(), *procfs.ancestors(os.getpid())}
        self.processes = {process.pid: process for process in map(_read, scope) if process}
        self.unreadable = [pid for pid in self.named if pid not in self.processes]

    def jobs(self) -> list[list[Process]]:
        """Each job's ranks on this node, each as the process that does the work."""
        jobs: dict[object, list[Process]] = {}
        for top in self._tops():
            main = self.processes.get(self._main(top.pid), top)
            if main.pid not in self._own_line and not self._is_launcher(main.pid):
                jobs.setdefault(
                    (self.parents.get(top.pid), top.launcher, top.world_size), []
                ).append(main)
        for ranks in jobs.values():
            parent = self.processes.get(self.parents.get(ranks[0].pid, 0))
            if (
                ranks[0].launcher == "lightning" and parent
            ):  # its rank 0 started without the variables
                first = (ranks[0].rank or 0) - (ranks[0].local_rank or 0)
                ranks.append(ranks[0]._replace(pid=parent.pid, rank=first, local_rank=0))
        found = {rank.pid for ranks in jobs.values() for rank in ranks}
        plain = [
            self.processes[main]
            for pid in self.named or self._batch_scripts()
            if pid in self.processes
            and found.isdisjoint([pid, *procfs.descendants([pid], self.children)])
            for main in [self._main(pid)]
            if main in self.processes and (self.named or not self._is_launcher(main))
        ]
        plain = [rank._replace(local_rank=position) for position, rank in enumerate(plain)]
        ordered = [
            sorted(ranks, key=lambda rank: (rank.local_rank or 0, rank.rank or 0))
            for ranks in jobs.values()
        ]
        return [
            ranks
            for ranks in (*ordered, *([plain] if self.named else ([p] for p in plain)))
            if ranks
        ]

    def _tops(self) -> list[Process]:
        """The first process of each identity, unless it merely starts processes of another."""
        tops = []
        starters: set[int] = set()
        for process in self.processes.values():
            parent = self.processes.get(self.parents.get(process.pid, 0))
            if process.identity and (not parent or parent.identity != process.identity):
                tops.append(process)
                starters.update(procfs.ancestors(process.pid))
        return [top for top in tops if top.pid not in starters]

    def _batch_scripts(self) -> list[int]:
        scripts = [pid for pid, process in self.processes.items() if forgot_srun(process.environ)]
        return [
            pid
            for pid in scripts
            if self.parents.get(pid) not in scripts and pid not in self._own_line
        ]

    def _is_launcher(self, pid: int) -> bool:
        return procfs.name(pid).startswith(_LAUNCHERS)

    def _main(self, pid: int) -> int:
        while procfs.name(pid) in _WRAPPERS or _is_rankbind(pid) or self._runs_script(pid):
            below = [
                c for c in self.children.get(pid, ()) if c in self.children or not _is_rankbind(c)
            ]
            if not below:
                break
            pid = max(
                below,
                key=lambda c: sum(map(_cpu_time, [c, *procfs.descendants([c], self.children)])),
            )
        return pid

    def _runs_script(self, pid: int) -> bool:
        return os.path.basename(files.link(f"/proc/{pid}/exe")) in procfs.SHELLS

    def workers(self, pid: int, ranks: set[int]) -> list[int]:
        """Descendants that run the rank's own program, as loader workers do."""
        program = files.link(f"/proc/{pid}/exe")
        own = [child for child in self.children.get(pid, ()) if child not in ranks]
        return [
            worker
            for worker in (*own, *procfs.descendants(own, self.children))
            if files.link(f"/proc/{worker}/exe") == program
            and worker not in self.children  # a fork server is none
            and not any(helper in " ".join(procfs.command(worker)) for helper in _HELPERS)
        ]


def _process_of(pid: int) -> int:
    """A thread's id stands for its process."""
    status = files.table(files.read(f"/proc/{pid}/status"))
    if "Tgid" not in status:
        raise UsageError(
            f"there is no process {pid} on {identity.this_host()}", "run this on the job's node"
        )
    return int(status["Tgid"])
