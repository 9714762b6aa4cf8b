"""A parent's view of its own ranks: its children's statuses, joined with the hook's files."""

from __future__ import annotations

import os
import time

from ...base import files, procfs
from ...base.hints import TYPE_CHECKING, Callable
from ...base.text import whole_number
from ...machine.cgroup import Cgroups
from ..evidence import ENDED, HOOK, NO_HOOK, NO_PYTHON, Evidence
from ..folder import Folder
from ..hook.facts import Beat
from . import beat as beats
from . import roles, tasks

if TYPE_CHECKING:
    from .activity import Activity
    from .observer import Observer

_KEPT_PROCESSES = 8  # beyond one for each rank, for a script that runs many short Pythons
_RECENT = 5.0
_SIGKILL = 9


class Process:
    def __init__(self, pid: int | None) -> None:
        self.pid = pid
        self.status: int | None = None
        self.ended_at: float | None = None
        self.out_of_memory = False
        self.log = ""  # the file with its stderr, if the console does not show that
        self.observer: Observer | None = None
        # For a child without the hook.
        self.activity: Activity | None = None
        self.watched_from = time.monotonic()
        self.pythons: dict[int, float] = {}  # below it, with when each was first seen
        self.blind = NO_PYTHON


class Collector:
    """For one attempt."""

    def __init__(self, host: str, size: int | None, folder: Folder | None, root: str = "") -> None:
        self._host, self._size, self._folder = host, size or 0, folder
        self.children: dict[int | None, Process] = {}  # by rank; None for an agent
        # Called for each new hooked process that is not our child, such as an agent's worker.
        self.on_grandchild: Callable[[Process], None] = lambda process: None
        self._hooked: dict[str, Process] = {}  # by the name of its file
        self._beats: dict[str, Beat] = {}
        self._running: dict[str, Beat] = {}
        self._chosen: dict[int, Beat] = {}
        self._memory_cgroup = next(iter(Cgroups(root).folders("memory")), "")
        self._memory_kills = [self._count_memory_kills()] * 2
        self._counted_at = time.monotonic()

    def note_end(self, process: Process, status: int | None) -> None:
        if status is not None:
            process.status = status
        if process.ended_at is None:
            process.ended_at = time.monotonic()
            killed = status in (-_SIGKILL, 128 + _SIGKILL, None)
            process.out_of_memory = killed and self._count_memory_kills() > self._memory_kills[0]

    def _count_memory_kills(self) -> int:
        for name in ("memory.events", "memory.oom_control"):  # cgroup v2, v1
            if text := files.read(f"{self._memory_cgroup}/{name}"):
                return whole_number(files.table(text, " ").get("oom_kill", "")) or 0
        return 0

    def note_unreaped(self, process: Process) -> None:
        """A process that has ended shows its status in /proc until its parent reaps it."""
        fields = procfs.stat(process.pid or 0)
        known = len(fields) > 49 and fields[0] == "Z"
        self.note_end(process, os.waitstatus_to_exitcode(int(fields[49])) if known else None)

    @property
    def numbers(self) -> tuple[int, ...]:
        """The ranks that were known at the last look."""
        return tuple(sorted(rank for rank in {*self._chosen, *self.children} if rank is not None))

    @property
    def wants_samples(self) -> bool:
        """Whether to look again soon, for the lines of loader workers."""
        return any(p.observer and p.observer.wants_samples for p in self._hooked.values())

    def beats(self) -> dict[int, Beat]:
        """The heartbeat that stands for each rank."""
        if self._folder is None:
            return {}
        if time.monotonic() - self._counted_at > _RECENT:  # an older kill was not of a rank
            self._memory_kills = [self._memory_kills[1], self._count_memory_kills()]
            self._counted_at = time.monotonic()
        for file in files.names(self._folder.path):
            if file.endswith(".rank") and (beat := beats.read(f"{self._folder.path}/{file}")):
                self._note(beat)
        by_age = dict(sorted(self._beats.items(), key=lambda i: (int(i[1].start or 0), i[1].pid)))
        running = {name for name in by_age if self._hooked[name].ended_at is None}
        self._running = {name: by_age[name] for name in running}
        chosen = self._chosen = roles.choose(by_age, running, self.children, self._size)
        needed = running | {beat.name for beat in chosen.values()}
        for name in [name for name in by_age if name not in needed][:-_KEPT_PROCESSES]:
            self._folder.forget(name)
            del self._hooked[name], self._beats[name]
        return chosen

    def _note(self, beat: Beat) -> None:
        if beat.name not in self._hooked:
            pid = tasks.locate(beat.name, os.getpid())
            own = [child for child in self.children.values() if child.pid == (pid or beat.pid)]
            self._hooked[beat.name] = own[0] if own else Process(pid)
            if pid and not own:
                self.on_grandchild(self._hooked[beat.name])
        self._beats[beat.name], process = beat, self._hooked[beat.name]
        is_child = process in self.children.values()
        if not is_child and procfs.start_time(process.pid or 0) != beat.start:
            self.note_end(process, None)

    def gather(self, thorough: bool = False) -> list[Evidence]:
        chosen = self.beats()
        found = []
        for rank in self.numbers:
            child = self.children.get(rank)
            evidence = self._evidence(rank, child, chosen.get(rank), thorough)
            log = child.log if child else ""
            found.append(evidence._replace(size=max(evidence.size, self._size), log=log))
        return found

    def _evidence(
        self, rank: int, child: Process | None, beat: Beat | None, thorough: bool
    ) -> Evidence:
        if child and (beat is None or self._has_long_ended(beat, child)):
            return self._unhooked(rank, child)
        assert beat and self._folder
        process = self._hooked[beat.name]
        seen, path = self._seen(rank, process), f"{self._folder.path}/{beat.name}.rank"
        if seen.state == ENDED and not beat.exiting:
            beat = beats.read(path) or beat  # it may have ended since we read it
        if child and child is not process and (beat.size or 0) <= self._size:
            seen = self._with_wrapper(seen, self._seen(rank, child), beat)
            if seen.status and process.status == 0:  # the wrapper failed after its Python
                return seen
        if seen.status == 0 and not (beat.world or beat.progress or beat.exit):
            return seen._replace(source=HOOK, finished=True, setup=beat.setup)
        from .observer import Observer  # only now: it takes longer to import than `true` to run

        if process.observer is None or process.observer.path != path:
            process.observer = Observer(seen.pid, path)
        evidence = process.observer.describe(seen, beat, thorough)
        evidence = roles.beside_its_starter(evidence, beat, self._running)
        # A shell or an agent above it might try again.
        return evidence if process is child else evidence._replace(has_raised=False)

    def _with_wrapper(self, seen: Evidence, wrapper: Evidence, beat: Beat) -> Evidence:
        """A shell reaps its Python, but passes the status on."""
        status = wrapper.status
        if wrapper.state != ENDED or seen.status or not status:
            return seen
        if seen.status is None and not beat.exiting and 128 < status < 160:
            status = 128 - status  # its word for a signal
        return wrapper._replace(status=status)

    def _has_long_ended(self, beat: Beat, child: Process) -> bool:
        """A wrapper's Python that ended long before the wrapper did, and never trained."""
        process = self._hooked[beat.name]
        if process is child or process.ended_at is None or beat.world:
            return False
        if (beat.size or 0) > self._size:
            return False  # it is a tool's worker
        return child.ended_at is None or not child.status or child.ended_at - beat.at > _RECENT

    def _unhooked(self, rank: int, child: Process) -> Evidence:
        """Only the kernel's facts."""
        seen = self._seen(rank, child)
        if self._folder and child.pid and seen.is_alive:
            from .activity import Activity

            now = time.monotonic()
            pythons = filter(procfs.is_python, [child.pid, *procfs.below(child.pid)])
            child.pythons = {pid: child.pythons.get(pid, now) for pid in pythons}
            if any(now - since > 2 for since in child.pythons.values()):
                child.blind = NO_HOOK
            child.activity = child.activity or Activity(child.pid)
            quiet = min(child.activity.look()[:-1])
            seen = seen._replace(idle=round(min(quiet, now - child.watched_from), 2))
        return seen._replace(blind=child.blind)

    def _seen(self, rank: int, process: Process) -> Evidence:
        pid = process.pid or 0
        if process.ended_at is None:
            if (state := tasks.state_of(pid)) != ENDED:
                return Evidence(rank, self._host, pid, state)
            self.note_unreaped(process)
        return Evidence(
            rank,
            self._host,
            pid,
            ENDED,
            status=process.status,
            ago=round(time.monotonic() - (process.ended_at or 0), 4),
            out_of_memory=process.out_of_memory,
        )
