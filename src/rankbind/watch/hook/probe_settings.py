"""torch's debug settings, and the memory that the rank holds on its device."""

from __future__ import annotations

import os
import sys
from _thread import get_ident
from time import monotonic

from . import frames, rank
from .facts import (
    ANOMALY_DETECTION,
    DEVICE_VARIABLES,
    DISTRIBUTED_DEBUG,
    TRACEMALLOC,
    Setting,
    TorchState,
)
from .frames import Frame
from .growth import Series
from .hints import Any
from .patching import after_import, wrap

_REMEMBERED_SECONDS = 30.0
_READ_MEMORY_EVERY = 1.0  # seconds
_LONGEST_SOURCE = 1 << 20


def _accelerator() -> Any:
    """torch's module for the kind of device that the script has started, if any."""
    modules = (sys.modules.get(name) for name in ("torch.cuda", "torch.xpu"))
    return next((module for module in modules if getattr(module, "_initialized", False)), None)


class _Settings:
    def __init__(self) -> None:
        self.inherited: dict[str, str | None] = {}
        self.sites: dict[str, Frame | None] = {}
        self._seconds = 0.0
        self._seconds_on: dict[tuple[str, str], float] = {}
        self._device_variables: dict[str, str] | None = None

    def _now_on(self) -> dict[str, str]:
        found = {}
        if self._device_variables is None and _accelerator():  # a later change has no effect
            values = {name: os.environ.get(name, "")[:60] for name in DEVICE_VARIABLES}
            self._device_variables = {name: value for name, value in values.items() if value}
        if "torch.autograd" in sys.modules and sys.modules["torch._C"].is_anomaly_enabled():
            found[ANOMALY_DETECTION] = ""
        if "_tracemalloc" in sys.modules and sys.modules["_tracemalloc"].is_tracing():
            found[TRACEMALLOC] = ""
        c10d = sys.modules.get("torch.distributed.distributed_c10d")
        if c10d and c10d.is_initialized() and (level := c10d.get_debug_level().name) != "OFF":
            found[DISTRIBUTED_DEBUG] = level
        return {**found, **(self._device_variables or {})}

    def sample(self, me: rank.Rank, elapsed: float) -> tuple[Setting, ...]:
        kept = max(0.0, 1 - elapsed / _REMEMBERED_SECONDS)
        self._seconds = self._seconds * kept + elapsed
        self._seconds_on = {key: seconds * kept for key, seconds in self._seconds_on.items()}
        for name, value in self._now_on().items():
            self._seconds_on[name, value] = self._seconds_on.get((name, value), 0.0) + elapsed
            if name not in self.sites and name in self.inherited:
                is_own = os.environ.get(name) != self.inherited[name]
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
    def __init__(self) -> None:
        self.series, self.total, self.due = Series(), 0, 0.0
        self._device: int | None = None

    def read(self, module: Any, now: float) -> None:
        """Only the allocator's own counters are read, which neither waits nor makes a context."""
        kind = module.__name__.rpartition(".")[2]
        stats = getattr(sys.modules["torch._C"], f"_{kind}_memoryStats")

        def held(device: int) -> int:
            return int(stats(device)["allocated_bytes"]["all"]["current"])

        if self._device is None:
            fullest = max(range(module.device_count()), key=held)
            if not held(fullest):
                return
            self._device, self.total = fullest, module.get_device_properties(fullest).total_memory
        self.series.add(now, held(self._device))


_settings, _device_memory = _Settings(), _DeviceMemory()


def install() -> None:
    names = (*DEVICE_VARIABLES, DISTRIBUTED_DEBUG)
    _settings.inherited = {name: os.environ.get(name) for name in names}
    after_import("torch.autograd.anomaly_mode", _attach)
    rank.samplers.append(_sample)


def _attach(module: Any) -> None:
    wrap(module.set_detect_anomaly, "__init__", _note_anomaly_site)
    wrap(module.detect_anomaly, "__enter__", _note_anomaly_site)


def _note_anomaly_site(arguments: tuple[object, ...], named: dict[str, object]) -> None:
    if arguments[1] if arguments[1:] else named.get("mode", True):
        own = frames.own_frames(frames.of_thread(get_ident()))
        _settings.sites[ANOMALY_DETECTION] = Frame(*own[0]) if own else None


def after_step() -> None:
    """Called by the rank's own thread, as the allocator's lock must not hold up the hook's.

    Every reading is from the same point of a step, so activations do not blur it.
    """
    now = monotonic()
    if now >= _device_memory.due:
        _device_memory.due = now + _READ_MEMORY_EVERY
        if module := _accelerator():
            try:
                _device_memory.read(module, now)
            except (AttributeError, KeyError, RuntimeError, ValueError):
                _device_memory.due = float("inf")  # another allocator, or a device in error


def _peak_memory() -> int:
    with open("/proc/self/status") as file:
        return sum(int(line.split()[1]) << 10 for line in file if line.startswith("VmHWM:"))


def _sample(me: rank.Rank, elapsed: float) -> None:
    state = me.facts.torch_state or TorchState()
    if me.facts.ended:
        me.facts.torch_state = state._replace(peak_memory=_peak_memory())
    elif "torch" in sys.modules and not any("<frozen importlib" in place[0] for place in me.stack):
        growth = _device_memory.series.growth(_device_memory.total)
        me.facts.torch_state = TorchState(_settings.sample(me, elapsed), growth)
