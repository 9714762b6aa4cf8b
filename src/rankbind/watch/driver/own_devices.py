"""The health of the devices and network ports that a parent's own ranks use, in one attempt."""

from __future__ import annotations

from ...base.hints import Mapping, Sequence
from ...machine.health import Health, Monitor
from ...machine.model import Device
from ...supervisor.attempt import Attempt
from ..evidence import Evidence
from .loop import GuardedLoop

_ANSWER_TIMEOUT = 2.0  # seconds; the devices are asked about once a second
_MONITOR_DELAY = 0.25  # seconds, so that the monitor's start-up does not delay the ranks'


class OwnDevices:
    def __init__(self, loop: GuardedLoop, attempt: Attempt) -> None:
        self._loop, self._attempt = loop, attempt
        self._monitor: Monitor | None = None
        self._addresses: dict[int | None, set[str | None]] = {}  # of each rank's devices
        self._checked_for: set[int] | None = None  # the ranks that had failed at the last request

    def monitor(self, by_local_rank: Mapping[int, Sequence[Device]], nics: Sequence[str]) -> None:
        devices = [device for own in by_local_rank.values() for device in own]
        for child in self._attempt.running.values():
            self._addresses[child.rank] = {d.pci for d in by_local_rank.get(child.local_rank, ())}
        if devices or nics:
            self._monitor = Monitor(devices, nics)
            self._loop.call_later(_MONITOR_DELAY, self._start_monitor)

    def _start_monitor(self) -> None:
        monitor = self._monitor
        if monitor is None or monitor.pid:
            return

        def read() -> None:
            if not monitor.read():
                self._loop.remove_reader(monitor.answers)

        monitor.start()
        if monitor.pid:
            self._attempt.parent.helpers.add(monitor.pid)
            self._loop.add_reader(monitor.answers, read)

    def close(self) -> None:
        if self._monitor:
            if self._monitor.pid:
                self._loop.remove_reader(self._monitor.answers)
            self._monitor.close()
            self._monitor = None

    def with_health(self, ranks: list[Evidence], thorough: bool) -> list[Evidence]:
        """Returns at once, with health that is about a second old at most.

        A rank may die of a newer fault. So the first `thorough` look, and the first after each of
        our ranks' failures, requests a check. The health is pending until that check is done.
        """
        if not self._monitor:
            return ranks
        self._start_monitor()
        failed = {rank.rank for rank in ranks if rank.error or rank.status} if thorough else None
        if thorough and failed != self._checked_for:
            self._monitor.request_check()
        self._checked_for = failed
        health = self._monitor.health(_ANSWER_TIMEOUT)
        return [rank._replace(health=self._own_part(rank.rank, health)) for rank in ranks]

    def _own_part(self, rank: int, health: Health) -> Health:
        """Faults count against the whole host. The rest goes only to the ranks that use the GPU."""
        own = self._addresses.get(rank)
        if own is None:  # a worker of an agent such as torchrun may use any of the node's GPUs
            return health
        return health._replace(
            throttled=tuple(throttle for throttle in health.throttled if throttle.pci in own),
            xids=tuple(xid for xid in health.xids if xid.pci in own),
        )
