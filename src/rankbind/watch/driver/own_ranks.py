"""A parent's own ranks in one attempt: their evidence, with the health of their devices."""

from __future__ import annotations

import os

from ...base.hints import Sequence
from ...supervisor.attempt import Attempt
from ...supervisor.model import Ending
from ..collect.collector import Collector, Process
from ..evidence import Evidence
from ..folder import Folder
from .loop import GuardedLoop
from .own_devices import OwnDevices


class OwnRanks:
    def __init__(self, loop: GuardedLoop, attempt: Attempt, folder: Folder | None) -> None:
        self._loop, self._attempt = loop, attempt
        local_job = attempt.parent.local_job
        self.collector = Collector(local_job.host, local_job.world_size, folder)
        for pid, child in attempt.running.items():
            self.collector.children[child.rank] = Process(pid)
        self.numbers = self._numbers([])
        self.has_failed = bool(attempt.status)  # a child could not be forked
        self._followed: set[Process] = set()
        self.devices = OwnDevices(loop, attempt)

    def _numbers(self, seen: Sequence[int]) -> tuple[int, ...]:
        return tuple(sorted({*seen, *(r for r in self.collector.children if r is not None)}))

    def note_processes(self) -> None:
        """A hooked process has started or ended. Full evidence is taken only if one has raised."""
        beats = self.collector.beats()
        self.numbers = self._numbers(list(beats))
        self._follow_grandchildren()
        if any(beat.error for beat in beats.values()):
            self.look()

    def look(self) -> list[Evidence]:
        ranks = self.collector.gather()
        self.numbers = self._numbers([rank.rank for rank in ranks])
        self._follow_grandchildren()
        self.has_failed |= any(rank.has_raised and not rank.in_debugger for rank in ranks)
        return ranks

    def note_end(self, ending: Ending) -> None:
        number = ending.child.rank
        child = self.collector.children[number]
        child.log = ending.log_file or ""
        self.collector.note_end(child, ending.status)
        # A crash after the script's end harms no other rank, and one may be saving the model.
        if ending.status and not any(
            r.rank == number and r.finished and r.status for r in self.look()
        ):
            self.has_failed = True

    def evidence(self, thorough: bool, with_devices: bool) -> tuple[Evidence, ...]:
        ranks = self.collector.gather(thorough)
        return tuple(self.devices.with_health(ranks, thorough) if with_devices else ranks)

    def _follow_grandchildren(self) -> None:
        """Watch an agent's workers, to read each one's status before the agent reaps it."""
        running = set(self.collector.grandchildren())
        for process in running - self._followed:
            try:
                self._follow(process, os.pidfd_open(process.pid or 0))
            except (OSError, AttributeError):
                pass  # before Linux 5.3 there is no pidfd, so only the heartbeat tells
        self._followed = running

    def _follow(self, process: Process, descriptor: int) -> None:
        def ended() -> None:
            self.collector.note_unreaped(process)
            self._loop.remove_reader(descriptor)
            os.close(descriptor)

        self._loop.add_reader(descriptor, ended)
