"""What NVML knows of a GPU's hardware faults. Any call here may block."""

from __future__ import annotations

import ctypes

from ..base.records import TYPE_CHECKING
from ..base.text import count
from .health import ASKING, FAULT, THROTTLED, UNCHECKED
from .nvml import Session

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

_LOST = {15: "is lost", 16: "needs a reset"}  # by the status of any call about it
_XID_EVENTS = 0x8
_MAX_EVENTS = 10_000  # in one check
_UNCORRECTED, _SINCE_DRIVER_LOAD = 1, 0
_SLOWDOWNS = 0x8 | 0x20 | 0x40 | 0x80  # hardware and heat; idling and the power cap are normal
# A program's own illegal accesses and timeouts, and two notices of errors that were corrected.
_NOT_FAULTS = (13, 31, 43, 45, 68, 109, 63, 92)
_FALLEN_OFF = 79
_XIDS = {
    48: "its memory has a double-bit error",
    62: "its micro-controller has halted",
    64: "it could not remap a faulty row of memory",
    74: "an NVLink has failed",
    _FALLEN_OFF: "it has fallen off the bus",
    94: "its memory has an uncorrected error",
    95: "its memory has an uncorrected error that has spread",
    119: "its system processor does not answer",
    120: "its system processor has failed",
}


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
        self.xids: dict[int, None] = {}  # in the order of their first coming
        self.handle = ctypes.c_void_p()
        self._first_status = nvml.status(
            "DeviceGetHandleByPciBusId_v2", address.encode(), ctypes.byref(self.handle)
        )
        index = None
        if self._first_status == 0:
            index = nvml.number("DeviceGetIndex", self.handle)  # as nvidia-smi counts
            self._first_errors, self._had_failed = self._ecc_errors(), self._remapping_failed()
            self._gets_xids = bool(events) and nvml.call(
                "DeviceRegisterEvents", self.handle, ctypes.c_ulonglong(_XID_EVENTS), events
            )
        self._name = f"GPU {order if index is None else index} ({address})"

    def check(self) -> Iterator[tuple[str, str]]:
        yield ASKING, self._name
        for xid in self.xids:
            meaning = f": {_XIDS[xid]}" if xid in _XIDS else ""
            yield FAULT, f"{self._name} reports Xid {xid}{meaning}"
        status, reasons = (self._first_status, 0) if self._first_status else self._clock_reasons()
        if status in _LOST:
            if _FALLEN_OFF not in self.xids:
                yield FAULT, f"{self._name} {_LOST[status]}"
            return
        if self._first_status:
            yield UNCHECKED, f"NVML gives no access to {self._name}"
            return
        errors = self._ecc_errors()
        if errors is not None and self._first_errors is not None and errors > self._first_errors:
            new = count(errors - self._first_errors, "new uncorrected ECC error")
            yield FAULT, f"{self._name} has {new}"
        if self._remapping_failed() and not self._had_failed:
            yield FAULT, f"{self._name} could not remap a faulty row of memory"
        if reasons & _SLOWDOWNS:
            yield THROTTLED, self._address
        if not self._gets_xids:
            yield UNCHECKED, "NVML does not report Xids here"

    def _clock_reasons(self) -> tuple[int, int]:
        """With the call's status, which also shows whether the GPU is still there."""
        name, reasons = "DeviceGetCurrentClocksEventReasons", ctypes.c_ulonglong()
        if not self._nvml.has(name):
            name = "DeviceGetCurrentClocksThrottleReasons"  # in older drivers
        return self._nvml.status(name, self.handle, ctypes.byref(reasons)), reasons.value

    def _ecc_errors(self) -> int | None:
        errors = ctypes.c_ulonglong()
        arguments = (self.handle, _UNCORRECTED, _SINCE_DRIVER_LOAD, ctypes.byref(errors))
        return errors.value if self._nvml.call("DeviceGetTotalEccErrors", *arguments) else None

    def _remapping_failed(self) -> bool:
        counts = [ctypes.c_uint() for _ in ("corrected", "uncorrected", "pending", "failed")]
        self._nvml.call("DeviceGetRemappedRows", self.handle, *map(ctypes.byref, counts))
        return bool(counts[-1].value)


class Gpus:
    """A baseline. NVML stays open for the life of the process, or it would drop the Xids."""

    def __init__(self, orders: Mapping[str, int]) -> None:
        """`orders` has each GPU's PCI address, and its number should NVML not tell."""
        self._nvml = Session().open()
        self._events = ctypes.c_void_p()
        self._nvml.call("EventSetCreate", ctypes.byref(self._events))
        self._gpus = [_Gpu(self._nvml, *gpu, self._events) for gpu in orders.items()]

    def check(self) -> Iterator[tuple[str, str]]:
        if not self._nvml.is_open:
            yield UNCHECKED, "NVML is not installed, or does not start"
            return
        yield ASKING, "NVML"
        self._collect_xids()
        for gpu in self._gpus:
            yield from gpu.check()

    def _collect_xids(self) -> None:
        by_handle = {gpu.handle.value: gpu for gpu in self._gpus}
        event = _Event()
        for _ in range(_MAX_EVENTS if self._events else 0):
            if not self._nvml.call("EventSetWait_v2", self._events, ctypes.byref(event), 0):
                break
            if event.device in by_handle and event.xid not in _NOT_FAULTS:
                by_handle[event.device].xids[event.xid] = None
