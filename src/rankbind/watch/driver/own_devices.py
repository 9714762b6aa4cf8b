"""The health of the devices and network ports that a parent's own ranks use, in one attempt."""

from __future__ import annotations

from ...base.records import TYPE_CHECKING
from ...machine.health import Health, Monitor

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from ...machine.model import Device
    from ...supervisor.attempt import Attempt
    from ..evidence import Evidence
    from .guard import GuardedLoop

_BRIEF_CHECK, _THOROUGH_CHECK = 0.2, 2.0  # seconds for the devices to answer
_MONITOR_DELAY = 0.25  # seconds, so that the monitor's start-up does not delay the ranks'


class OwnDevices:
    def __init__(self, loop: GuardedLoop, attempt: Attempt) -> None:
        self._loop, self._attempt = loop, attempt
        self._monitor: Monitor | None = None
        self._addresses: dict[int | None, set[str | None]] = {}  # of each rank's devices

    def monitor(self, by_local_rank: Mapping[int, Sequence[Device]], nics: Sequence[str]) -> None:
        devices = [device for own in by_local_rank.values() for device in own]
        for child in self._attempt.running.values():
            self._addresses[child.rank] = {d.pci for d in by_local_rank.get(child.local_rank, ())}
        if devices or nics:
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

    def with_health(self, ranks: list[Evidence], thorough: bool) -> list[Evidence]:
        if not self._monitor:
            return ranks
        self._start_monitor()
        health = self._monitor.check(_THOROUGH_CHECK if thorough else _BRIEF_CHECK)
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
