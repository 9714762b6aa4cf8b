"""Finding a user's ranks among the node's processes, by the variables they started with."""

from __future__ import annotations

import hashlib
import os
from collections import Counter

from ...base import procfs
from ...base.errors import RankbindError, UsageError
from ...base.hints import Iterator, Record, Sequence
from ...base.options import Options
from ...findings.rules import forgot_srun
from ...launchers import allocations, rows
from ...launchers.claim import Claim
from ...process import inherited
from ...process.rank import Placed, Rank
from ...startup import identity

_WRAPPERS = procfs.SHELLS | {"time", "timeout", "uv", "nohup", "slurm_script", "starter", "tini"}
_WRAPPERS |= {"starter-suid", "appinit", "sinit"}  # Apptainer's and Singularity's
_HELPERS = ("resource_tracker", "rankbind.meeting", "compile_worker", "wandb", "torch_shm_manager")


class UserProcess(Record):
    pid: int
    environ: dict[str, str]
    launcher: str = "none"
    rank: int | None = None
    world_size: int | None = None
    local_rank: int | None = None
    local_world_size: int | None = None
    num_nodes: int | None = None
    mask_launcher: str = "none"
    tasks: int | None = None  # of that launcher on this node
    consecutive: bool = False  # whether the node's ranks are known to have consecutive numbers
    job_id: str = ""
    placed: Placed | None = None  # if rankbind has started it

    @property
    def job_key(self) -> str:
        """The same for all ranks of a job, on every host. Other jobs may have it too."""
        marks = (self.launcher, self.world_size, self.job_id, self.environ.get("MASTER_PORT"))
        return hashlib.sha256(repr(marks).encode()).hexdigest()[:16]  # an id may be a secret

    @property
    def identity(self) -> tuple[object, ...] | None:
        marks = (self.launcher, self.rank, self.local_rank, self.world_size)
        return None if self.launcher == "none" else marks


def _read(pid: int) -> UserProcess | None:
    environ = procfs.environ(pid)
    if environ is None or not procfs.state(pid):
        return None

    def numbered_as(me: Rank | Claim) -> UserProcess:
        numbers = (me.rank, me.world_size, me.local_rank, me.local_world_size, me.num_nodes)
        return UserProcess(pid, environ, me.launcher, *numbers)

    try:
        if placed := inherited.earlier_placement(environ):
            return numbered_as(placed.me)._replace(
                mask_launcher=placed.mask_launcher,
                tasks=placed.me.local_world_size,
                consecutive=placed.consecutive,
                job_id=environ.get("RANKBIND_RUN_ID", ""),
                placed=placed,
            )
        claim = identity.identify(environ, identity.this_host(), Options())
    except RankbindError:
        return UserProcess(pid, environ)
    if claim.role != "rank":
        return UserProcess(pid, environ)
    return numbered_as(claim)._replace(
        mask_launcher=claim.binder.launcher,
        tasks=claim.binder.local_world_size,
        consecutive=claim.under_agent,
        job_id=claim.job_id,
    )


def _is_launcher(pid: int) -> bool:
    return procfs.name(pid).startswith(rows.of_all("programs"))


def _is_rankbind(pid: int) -> bool:
    """As the program, or as the interpreter's script or module."""
    words = [os.path.basename(word) for word in procfs.command(pid) if not word.startswith("-")]
    return not {"rankbind", "rankbind.pyz"}.isdisjoint(words[:2])


def _is_wrapper(pid: int) -> bool:
    is_shell = os.path.basename(procfs.executable(pid)) in procfs.SHELLS  # named after its script
    return is_shell or procfs.name(pid) in _WRAPPERS or _is_rankbind(pid)


class Survey:
    def __init__(self, pids: Sequence[int], uid: int | None) -> None:
        """Without `pids`, all of that user's processes; otherwise those and their descendants."""
        self.children = procfs.children_by_parent()
        self.parents = {pid: parent for parent, pids in self.children.items() for pid in pids}
        self.named = [_process_of(pid) for pid in pids]
        scope = [*self.named, *procfs.descendants(self.named, self.children)]
        scope = scope or [pid for pid in procfs.processes() if procfs.owner(pid) == uid]
        self._ourselves = {os.getpid(), *procfs.ancestors(os.getpid())}
        self.processes = {process.pid: process for process in map(_read, scope) if process}
        if self.named and self.processes.keys().isdisjoint(self.named):
            raise RankbindError(
                f"process {self.named[0]} has ended, or belongs to another user",
                "run this as the job's owner, while it runs",
            )

    def jobs(self) -> list[list[UserProcess]]:
        """Each job's ranks on this node, each as the process that does the work."""
        by_key: dict[tuple[str, int], list[UserProcess]] = {}
        for top in self._tops():
            pid = self._main(top.pid)
            main = self.processes.get(pid, top)
            if pid and main.pid not in self._ourselves and not _is_launcher(main.pid):
                key = (main if main.identity else top).job_key
                daemon = next(filter(_is_launcher, self._ancestors(top.pid)), 0)
                by_key.setdefault((key, daemon), []).append(main)
        jobs = [job for ranks in by_key.values() for job in self._apart(ranks)]
        for ranks in jobs:
            ranks += self._unmarked_first_rank(ranks)
            ranks.sort(key=lambda rank: (rank.local_rank or 0, rank.rank or 0))
        plain = self._plain({rank.pid for ranks in jobs for rank in ranks})
        if not self.named:
            return jobs + [[script] for script in plain]
        numbered = [rank._replace(local_rank=position) for position, rank in enumerate(plain)]
        return [*jobs, numbered] if numbered else jobs

    def belongs_to(self, pid: int, job_id: str) -> bool:
        """Whether it is in that scheduler's job. In a container, only its ancestors may tell."""
        for relative in (pid, *self._ancestors(pid)):
            process = self.processes.get(relative)
            if process and (allocation := allocations.find(process.environ)):
                return allocation.job_id == job_id
        return False

    def _ancestors(self, pid: int) -> Iterator[int]:
        while pid := self.parents.get(pid, 0):
            yield pid

    def _apart(self, ranks: list[UserProcess]) -> list[list[UserProcess]]:
        """A repeated rank means several jobs with the same variables. Split them by ancestor."""
        if len({rank.identity for rank in ranks}) == len(ranks):
            return [ranks]
        below = Counter(ancestor for rank in ranks for ancestor in self._ancestors(rank.pid))
        repeats: Counter[object] = Counter()
        jobs: dict[tuple[int, int], list[UserProcess]] = {}
        for rank in ranks:
            starter = next((pid for pid in self._ancestors(rank.pid) if below[pid] > 1), 0)
            repeats[starter, rank.identity] += 1
            jobs.setdefault((starter, repeats[starter, rank.identity]), []).append(rank)
        return list(jobs.values())

    def _unmarked_first_rank(self, ranks: list[UserProcess]) -> list[UserProcess]:
        """A script that starts the other ranks, as Lightning does, has no rank's variables."""
        peer = ranks[0]
        parent = self.processes.get(self.parents.get(peer.pid, 0))
        has_first = any(rank.local_rank == 0 for rank in ranks)
        if not parent or has_first or not rows.find(peer.launcher).self_started:
            return []
        first = (peer.rank or 0) - (peer.local_rank or 0)
        return [peer._replace(pid=parent.pid, rank=first, local_rank=0)]

    def _plain(self, ranks: set[int]) -> list[UserProcess]:
        """Named processes, or else batch scripts, that have no rank beneath them."""
        plain = []
        for pid in self.named or self._batch_scripts():
            if pid in self.processes and ranks.isdisjoint(self._family(pid)):
                main = self._main(pid)
                if main in self.processes and (self.named or not _is_launcher(main)):
                    plain.append(self.processes[main])
        return plain

    def _tops(self) -> list[UserProcess]:
        """The first process of each identity, unless it merely starts processes of another."""
        tops = []
        starters: set[int] = set()
        for process in self.processes.values():
            parent = self.processes.get(self.parents.get(process.pid, 0))
            if process.identity and (not parent or parent.identity != process.identity):
                tops.append(process)
                starters.update(self._ancestors(process.pid))
        return [top for top in tops if top.pid not in starters]

    def _batch_scripts(self) -> list[int]:
        scripts = [pid for pid, process in self.processes.items() if forgot_srun(process.environ)]
        outermost = (pid for pid in scripts if self.parents.get(pid) not in scripts)
        return [pid for pid in outermost if pid not in self._ourselves]

    def _main(self, pid: int) -> int:
        """Below any wrappers, the busiest process. 0 if only rankbind's parent is left."""
        while _is_wrapper(pid):
            children = self.children.get(pid, [])
            below = [c for c in children if procfs.state(c) and not self._is_parents_helper(c)]
            if not below:
                return 0 if any(map(self._is_witness, children)) else pid
            pid = max(below, key=self._family_time)
        return pid

    def _is_parents_helper(self, pid: int) -> bool:
        is_fork = procfs.command(pid) == procfs.command(self.parents[pid]) and _is_rankbind(pid)
        return self._is_witness(pid) or (is_fork and pid not in self.children)

    def _is_witness(self, pid: int) -> bool:
        """The idle `cat` that rankbind's parent keeps beside its ranks."""
        process = self.processes.get(pid)
        is_placed = bool(process and process.placed)
        return procfs.name(pid) == "cat" and not is_placed and _is_rankbind(self.parents[pid])

    def _family(self, pid: int) -> list[int]:
        return [pid, *procfs.descendants([pid], self.children)]

    def _family_time(self, pid: int) -> int:
        return sum(int(ticks) for one in self._family(pid) for ticks in procfs.stat(one)[11:13])

    def workers(self, rank: UserProcess, job: Sequence[UserProcess]) -> list[int]:
        """Descendants that run the rank's own program, as loader workers do."""
        program, ranks = procfs.executable(rank.pid), {other.pid for other in job}
        own = [child for child in self.children.get(rank.pid, ()) if child not in ranks]
        return [
            worker
            for worker in (*own, *procfs.descendants(own, self.children))
            if procfs.executable(worker) == program
            and worker not in self.children  # a fork server is no worker
            and not any(helper in " ".join(procfs.command(worker)) for helper in _HELPERS)
        ]


def _process_of(pid: int) -> int:
    """A thread's id stands for its process."""
    status = procfs.status(pid)
    if "Tgid" not in status:
        raise UsageError(
            f"there is no process {pid} on {identity.this_host()}", "run this on the job's node"
        )
    return int(status["Tgid"])
