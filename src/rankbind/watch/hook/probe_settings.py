"""torch's debug settings, and the memory that the rank holds on its device."""

from __future__ import annotations

import os
import sys
from _thread import get_ident
from time import monotonic

from . import device, facts, frames, rank
from .facts import Setting, TorchState
from .frames import Frame
from .growth import Series
from .hints import Any
from .patching import after_import, wrap

_REMEMBERED_SECONDS = 30.0
_READ_MEMORY_EVERY = 1.0  # seconds
_LONGEST_SOURCE = 1 << 20


class _Settings:
    def __init__(self) -> None:
        names = (*facts.DEVICE_VARIABLES, facts.DISTRIBUTED_DEBUG)
        self._inherited = {name: os.environ.get(name) for name in names}
        self.sites: dict[str, Frame | None] = {}
        self._seconds = 0.0
        self._seconds_on: dict[tuple[str, str], float] = {}
        self._device_variables: dict[str, str] | None = None

    def _now_on(self) -> dict[str, str]:
        found = {}
        if self._device_variables is None and device.started():  # a later change has no effect
            values = {name: os.environ.get(name, "")[:60] for name in facts.DEVICE_VARIABLES}
            self._device_variables = {name: value for name, value in values.items() if value}
        if "torch.autograd" in sys.modules and sys.modules["torch._C"].is_anomaly_enabled():
            found[facts.ANOMALY_DETECTION] = ""
        if "_tracemalloc" in sys.modules and sys.modules["_tracemalloc"].is_tracing():
            found[facts.TRACEMALLOC] = ""
        c10d = sys.modules.get("torch.distributed.distributed_c10d")
        if c10d and c10d.is_initialized() and (level := c10d.get_debug_level().name) != "OFF":
            found[facts.DISTRIBUTED_DEBUG] = level
        return {**found, **(self._device_variables or {})}

    def sample(self, me: rank.Rank, elapsed: float) -> tuple[Setting, ...]:
        kept = max(0.0, 1 - elapsed / _REMEMBERED_SECONDS)
        self._seconds = self._seconds * kept + elapsed
        self._seconds_on = {key: seconds * kept for key, seconds in self._seconds_on.items()}
        for name, value in self._now_on().items():
            self._seconds_on[name, value] = self._seconds_on.get((name, value), 0.0) + elapsed
            if name not in self.sites and name in self._inherited:
                is_own = os.environ.get(name) != self._inherited[name]
                self.sites[name] = _line_that_names(name, me.stack) if is_own else None
        return tuple(
            Setting(name, value, round(seconds / self._seconds, 2), self.sites.get(name))
            for (name, value), seconds in self._seconds_on.items()
        )


def _line_that_names(variable: str, stack: list[frames.Place]) -> Frame | None:
    """The script has set the variable itself. Its files on the stack are searched once for it."""
    for path in dict.fromkeys(place[0] for place in frames.own_frames(stack)):
        if os.path.isfile(path):
            with open(path, errors="replace") as file:
                for number, line in enumerate(file.readlines(_LONGEST_SOURCE), 1):
                    if variable in line.partition("#")[0] and "environ" in line:
                        return Frame(path, number, "<module>")
    return None


class _DeviceMemory:
    """Only the allocator's own counters are read, which neither waits nor makes a context."""

    def __init__(self) -> None:
        self.series, self.total, self._due = Series(), 0, 0.0
        self._device: int | None = None

    def after_step(self) -> None:
        """Called by the rank's own thread, as the allocator's lock must not hold up the hook's.

        Every reading is from the same point of a step, so activations do not blur it.
        """
        now = monotonic()
        if now >= self._due:
            self._due = now + _READ_MEMORY_EVERY
            try:
                if module := device.started():
                    self._read(module, now)
            except (AttributeError, KeyError, RuntimeError, TypeError, ValueError):
                self._due = float("inf")  # another allocator, or a device in error

    def _read(self, module: Any, now: float) -> None:
        def held(index: int) -> int:
            stats = device.binding(module, "memoryStats")(index)
            return int(stats["allocated_bytes"]["all"]["current"])

        if self._device is None:
            fullest = max(range(module.device_count()), key=held)
            if not held(fullest):
                return
            self._device, self.total = fullest, module.get_device_properties(fullest).total_memory
        self.series.add(now, held(self._device))


_settings, device_memory = _Settings(), _DeviceMemory()


def install() -> None:
    after_import("torch.autograd.anomaly_mode", _attach)
    rank.samplers.append(_sample)


def _attach(module: Any) -> None:
    wrap(module.set_detect_anomaly, "__init__", _note_anomaly_site)
    wrap(module.detect_anomaly, "__enter__", _note_anomaly_site)


def _note_anomaly_site(arguments: tuple[object, ...], named: dict[str, object]) -> None:
    if arguments[1] if arguments[1:] else named.get("mode", True):
        own = frames.own_frames(frames.of_thread(get_ident()))
        _settings.sites[facts.ANOMALY_DETECTION] = Frame(*own[0]) if own else None


def _peak_memory() -> int:
    with open("/proc/self/status") as file:
        return sum(int(line.split()[1]) << 10 for line in file if line.startswith("VmHWM:"))


def _sample(me: rank.Rank, elapsed: float) -> None:
    state = me.facts.torch_state or TorchState()
    if me.facts.ended:
        me.facts.torch_state = state._replace(peak_memory=_peak_memory())
    elif "torch" in sys.modules and not any("<frozen importlib" in place[0] for place in me.stack):
        growth = device_memory.series.growth(device_memory.total)
        me.facts.torch_state = TorchState(_settings.sample(me, elapsed), growth)
