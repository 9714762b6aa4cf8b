"""A parent's own ranks in one attempt: their evidence, with the health of their devices."""

from __future__ import annotations

import os

from ...base.records import TYPE_CHECKING
from ...supervisor.processes import catches, send, signal
from ..collect import tasks
from ..collect.collector import Collector, Process
from ..evidence import HOOK

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from ...machine.health import Monitor
    from ...machine.model import Device
    from ...supervisor.attempt import Attempt
    from ...supervisor.model import Ending
    from ..evidence import Evidence
    from ..folder import Folder
    from .guard import GuardedLoop

_BRIEF_CHECK, _THOROUGH_CHECK = 0.2, 2.0  # seconds for the devices to answer
_MONITOR_DELAY = 0.25  # its interpreter lets the ranks' start first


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
        self._monitor: Monitor | None = None
        self._addresses: dict[int | None, set[str | None]] = {}  # of each rank's devices

    def monitor(self, by_local_rank: Mapping[int, Sequence[Device]], nics: Sequence[str]) -> None:
        devices = [device for own in by_local_rank.values() for device in own]
        for child in self._attempt.running.values():
            self._addresses[child.rank] = {d.pci for d in by_local_rank.get(child.local_rank, ())}
        if devices or nics:
            from ...machine.health import Monitor

            self._monitor = Monitor(devices, nics)
            self._loop.call_later(_MONITOR_DELAY, self._start_monitor)

    def _start_monitor(self) -> None:
        if self._monitor:
            self._monitor.start()
            self._attempt.parent.helpers.update(filter(None, [self._monitor.pid]))

    def close(self) -> None:
        if self._monitor:
            self._monitor.close()
            self._monitor = None

    def _numbers(self, seen: Sequence[int]) -> tuple[int, ...]:
        return tuple(sorted({*seen, *(r for r in self.collector.children if r is not None)}))

    def note_processes(self) -> None:
        """One has started or ended. This is cheap, unless its script has raised."""
        beats = self.collector.beats()
        self.numbers = self._numbers(list(beats))
        self._follow_grandchildren()
        if any(beat.error for beat in beats.values()):
            self.look()

    def look(self) -> list[Evidence]:
        ranks = self.collector.gather()
        self.numbers = self._numbers([rank.rank for rank in ranks])
        self._follow_grandchildren()
        self.has_failed |= any(rank.is_doomed and not rank.in_debugger for rank in ranks)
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
        if not (self._monitor and with_devices):
            return tuple(ranks)
        self._start_monitor()
        health = self._monitor.check(_THOROUGH_CHECK if thorough else _BRIEF_CHECK)
        return tuple(
            rank._replace(
                device_faults=health.faults,
                throttled_devices=self._among_its_own(rank.rank, health.throttled),
                unchecked_devices=health.unchecked,
            )
            for rank in ranks
        )

    def _among_its_own(self, rank: int, addresses: Sequence[str]) -> tuple[str, ...]:
        """An agent's worker may use any of the node's devices."""
        own = self._addresses.get(rank)
        return tuple(address for address in addresses if own is None or address in own)

    def tell_to_save(self, number: int | None) -> None:
        """Each script's own process alone: the signal would kill a wrapper or a loader's worker."""
        ranks = self.look()
        scripts = {rank.pid for rank in ranks if rank.source == HOOK and rank.is_alive and rank.pid}
        for child in self._attempt.running:
            family = [child, *tasks.descendants(child)]
            if scripts.isdisjoint(family):
                scripts.add(next(filter(tasks.is_python, family), child))
        for pid in scripts:
            send(
                pid, number or (signal.SIGUSR1 if catches(pid, signal.SIGUSR1) else signal.SIGTERM)
            )

    def _follow_grandchildren(self) -> None:
        """To read an agent's worker's status, in the moment before the agent reaps it."""
        running = set(self.collector.grandchildren())
        for process in running - self._followed:
            try:
                self._follow(process, os.pidfd_open(process.pid or 0))
            except (OSError, AttributeError):
                pass  # before Linux 5.3 the heartbeat must do
        self._followed = running

    def _follow(self, process: Process, descriptor: int) -> None:
        def ended() -> None:
            self.collector.note_unreaped(process)
            self._loop.remove_reader(descriptor)
            os.close(descriptor)

        self._loop.add_reader(descriptor, ended)
