"""What NVML knows of a GPU's faults and throttling. Any call here may block."""

from __future__ import annotations

import ctypes
import os
import time

from ..base import codec
from ..base.hints import Iterator, Mapping
from ..base.text import count
from . import xids
from .health import ASKING, FAULT, THROTTLED, UNCHECKED, XID, Throttle, Xid
from .nvidia import MASK
from .nvml import FUNCTION_NOT_FOUND, Session

_LOST = {15: "is lost", 16: "needs a reset"}  # by the status of any call about the GPU
_XID_EVENTS = 0x8
_MAX_EVENTS = 10_000  # in one check
_ALL_INSTANCES = 0xFFFFFFFF  # in an event that is not about one MIG instance
_UNCORRECTED, _SINCE_DRIVER_LOAD = 1, 0
# The field with the driver's own advice. Its other values let running jobs go on.
_RECOVERY_FIELD = 230
_RECOVERIES = {1: "a reset", 2: "a reboot", 6: "a reset of its bus", 7: "a reboot"}
# Fields that count the nanoseconds of lowered clocks. Older drivers have only the first. The power
# cap (74) is left out, because a healthy GPU under load is at its cap for much of the time.
_THROTTLE_FIELDS = {75: "heat", 269: "heat", 270: "heat", 271: "its power brake"}
_THROTTLE_WINDOW = 30.0  # seconds; throttling is measured over at least this, once there is as much


class _Event(ctypes.Structure):
    _fields_ = (
        ("device", ctypes.c_void_p),
        ("type", ctypes.c_ulonglong),
        ("xid", ctypes.c_ulonglong),
        ("gpu_instance", ctypes.c_uint),
        ("compute_instance", ctypes.c_uint),
    )


class _Gpu:
    def __init__(self, nvml: Session, address: str, order: int, events: ctypes.c_void_p) -> None:
        self._nvml, self._address = nvml, address
        self._xids: list[int] = []
        self._instances: set[tuple[int, int]] = set()
        self.handle = ctypes.c_void_p()
        self._first_status = nvml.status(
            "DeviceGetHandleByPciBusId_v2", address.encode(), ctypes.byref(self.handle)
        )
        index = None
        if self._first_status == 0:
            index = nvml.number("DeviceGetIndex", self.handle)  # as nvidia-smi counts
            self._instances = nvml.mig_instances(self.handle, os.environ.get(MASK, "").split(","))
            self._first_errors, self._had_failed = self._ecc_errors(), self._remapping_failed()
            self._first_recovery = self._recovery()
            self._readings = [(time.monotonic(), nvml.fields(self.handle, _THROTTLE_FIELDS))]
            self._gets_xids = bool(events) and nvml.call(
                "DeviceRegisterEvents", self.handle, ctypes.c_ulonglong(_XID_EVENTS), events
            )
        self._name = f"GPU {order if index is None else index} ({address})"

    def note(self, event: _Event) -> bool:
        """Keeps the Xid if it is new, not harmless, and not of another job's MIG instance."""
        is_ours = not self._instances or any(
            event.gpu_instance in (gpu_instance, _ALL_INSTANCES)
            and event.compute_instance in (compute_instance, _ALL_INSTANCES)
            for gpu_instance, compute_instance in self._instances
        )
        if not is_ours or event.xid in xids.IGNORED or event.xid in self._xids:
            return False
        self._xids.append(event.xid)
        return True

    def check(self) -> Iterator[tuple[str, str]]:
        yield ASKING, self._name
        for xid in self._xids:
            if xid in xids.FAULTS:
                yield FAULT, xids.describe(self._name, xid)
            else:
                yield XID, codec.encode(Xid(self._address, xid))
        status = self._first_status or self._status()
        if status in _LOST:
            if xids.FALLEN_OFF not in self._xids:
                yield FAULT, f"{self._name} {_LOST[status]}"
            return
        if self._first_status:
            yield UNCHECKED, f"NVML gives no access to {self._name}"
            return
        for fault in self._new_faults():
            yield FAULT, f"{self._name} {fault}"
        if throttle := self._throttle():
            yield THROTTLED, codec.encode(throttle)
        if not self._gets_xids:
            yield UNCHECKED, "NVML does not report Xids here"

    def _new_faults(self) -> Iterator[str]:
        errors, before = self._ecc_errors(), self._first_errors
        # The count includes errors that were contained, and those of other MIG instances.
        is_explained = xids.CONTAINED in self._xids or self._instances
        if errors is not None and before is not None and errors > before and not is_explained:
            yield f"has {count(errors - before, 'new uncorrected ECC error')}"
        if self._remapping_failed() and not self._had_failed:
            yield "could not remap a faulty row of memory"
        if (recovery := self._recovery()) and recovery != self._first_recovery:
            yield f"needs {recovery}, says its driver"

    def _throttle(self) -> Throttle | None:
        """The cause that has lately lowered its clocks for longest, if any has."""
        now, counters = time.monotonic(), self._nvml.fields(self.handle, _THROTTLE_FIELDS)
        while len(self._readings) > 1 and now - self._readings[1][0] >= _THROTTLE_WINDOW:
            del self._readings[0]
        then, earlier = self._readings[0]
        self._readings.append((now, counters))
        grown = [(counters[field] - earlier[field], field) for field in counters.keys() & earlier]
        nanoseconds, field = max(grown, default=(0, 0))
        if nanoseconds <= 0:
            return None
        share = min(1.0, nanoseconds / 1e9 / (now - then))
        return Throttle(self._address, _THROTTLE_FIELDS[field], share, now - then)

    def _status(self) -> int:
        """The status of a call that must reach the GPU, which shows whether it is still there."""
        arguments = (self.handle, ctypes.byref(ctypes.c_ulonglong()))
        status = self._nvml.status("DeviceGetCurrentClocksEventReasons", *arguments)
        if status == FUNCTION_NOT_FOUND:  # older drivers have another name for it
            status = self._nvml.status("DeviceGetCurrentClocksThrottleReasons", *arguments)
        return status

    def _recovery(self) -> str:
        action = self._nvml.fields(self.handle, [_RECOVERY_FIELD]).get(_RECOVERY_FIELD, 0)
        return _RECOVERIES.get(action, "")

    def _ecc_errors(self) -> int | None:
        arguments = (self.handle, _UNCORRECTED, _SINCE_DRIVER_LOAD)
        return self._nvml.number("DeviceGetTotalEccErrors", *arguments, wide=True)

    def _remapping_failed(self) -> bool:
        counts = [ctypes.c_uint() for _ in ("corrected", "uncorrected", "pending", "failed")]
        self._nvml.call("DeviceGetRemappedRows", self.handle, *map(ctypes.byref, counts))
        return bool(counts[-1].value)


class Gpus:
    """Reads the GPUs' state when it is made, and reports what has changed at each check.

    NVML stays open for the life of the process, because closing it would drop the Xids.
    """

    def __init__(self, orders: Mapping[str, int]) -> None:
        """`orders` maps each GPU's PCI address to the number to show if NVML gives none."""
        self._nvml = Session()
        self._events = ctypes.c_void_p()
        self._nvml.call("EventSetCreate", ctypes.byref(self._events))
        self._gpus = [_Gpu(self._nvml, *gpu, self._events) for gpu in orders.items()]

    def check(self) -> Iterator[tuple[str, str]]:
        if not self._nvml.is_open:
            yield UNCHECKED, "NVML is not installed, or does not start"
            return
        yield ASKING, "NVML"
        self.collect_xids(0.0)
        for gpu in self._gpus:
            yield from gpu.check()

    def collect_xids(self, seconds: float) -> bool:
        """Waits this long for the first event. True if an Xid has come that is worth a report."""
        by_handle = {gpu.handle.value: gpu for gpu in self._gpus}
        event, is_news = _Event(), False
        for number in range(_MAX_EVENTS if self._events else 0):
            wait_ms = 0 if number else round(seconds * 1000)
            if not self._nvml.call("EventSetWait_v2", self._events, ctypes.byref(event), wait_ms):
                break
            if event.device in by_handle:
                is_news |= by_handle[event.device].note(event)
        return is_news
