"""NVIDIA's management library, for where the driver's files fall short. It starts no CUDA."""

from __future__ import annotations

import ctypes

from ..base.records import TYPE_CHECKING, Record
from . import pci

if TYPE_CHECKING:
    from collections.abc import Iterable

_LIBRARIES = ("libnvidia-ml.so.1", "/usr/lib/wsl/lib/libnvidia-ml.so.1")
_TEXT_BYTES = 96
_FUNCTION_NOT_FOUND = 13


class Gpu(Record):
    pci: str
    model: str
    uuid: str
    minor: int | None  # WSL has none


class _PciInfo(ctypes.Structure):
    _fields_ = (
        ("legacy_bus_id", ctypes.c_char * 16),
        ("domain", ctypes.c_uint),
        ("bus", ctypes.c_uint),
        ("device", ctypes.c_uint),
        ("device_id", ctypes.c_uint),
        ("subsystem_id", ctypes.c_uint),
        ("bus_id", ctypes.c_char * 32),
    )


class Session:
    """If the library is absent or does not start, every call fails."""

    def open(self) -> Session:
        self._library = None
        for name in _LIBRARIES:
            try:
                self._library = ctypes.CDLL(name)
            except OSError:
                continue
            break
        if not self.call("Init_v2"):
            self._library = None
        return self

    __enter__ = open

    def __exit__(self, *error: object) -> None:
        self.call("Shutdown")

    @property
    def is_open(self) -> bool:
        return self._library is not None

    def has(self, name: str) -> bool:
        return hasattr(self._library, f"nvml{name}")

    def status(self, name: str, *arguments: object) -> int:
        """0 is success."""
        function = getattr(self._library, f"nvml{name}", None)
        return _FUNCTION_NOT_FOUND if function is None else int(function(*arguments))

    def call(self, name: str, *arguments: object) -> bool:
        return self.status(name, *arguments) == 0

    def handle(self, name: str, key: object) -> ctypes.c_void_p | None:
        handle = ctypes.c_void_p()
        return handle if self.call(name, key, ctypes.byref(handle)) else None

    def number(self, name: str, *arguments: object) -> int | None:
        number = ctypes.c_uint()
        return number.value if self.call(name, *arguments, ctypes.byref(number)) else None

    def text(self, name: str, handle: ctypes.c_void_p) -> str:
        text = ctypes.create_string_buffer(_TEXT_BYTES)
        self.call(name, handle, text, _TEXT_BYTES)
        return text.value.decode("ascii", "replace")

    def address(self, handle: ctypes.c_void_p | None) -> str:
        info = _PciInfo()
        if handle is None or not self.call("DeviceGetPciInfo_v3", handle, ctypes.byref(info)):
            return ""
        return pci.canonical(info.bus_id.decode("ascii", "replace"))


def gpus() -> list[Gpu]:
    """Those that this process may use, whatever CUDA_VISIBLE_DEVICES says."""
    found = []
    with Session() as nvml:
        for index in range(nvml.number("DeviceGetCount_v2") or 0):
            handle = nvml.handle("DeviceGetHandleByIndex_v2", index)
            if handle is not None:  # the count includes GPUs that are not permitted
                gpu = Gpu(
                    pci=nvml.address(handle),
                    model=nvml.text("DeviceGetName", handle),
                    uuid=nvml.text("DeviceGetUUID", handle),
                    minor=nvml.number("DeviceGetMinorNumber", handle),
                )
                found.append(gpu)
    return found


def addresses(uuids: Iterable[str]) -> dict[str, str]:
    """The PCI address of each GPU, or of each MIG instance's parent; empty if unknown."""
    found = {}
    with Session() as nvml:
        for uuid in uuids:
            handle = nvml.handle("DeviceGetHandleByUUID", uuid.encode("ascii", "replace"))
            if handle is not None and uuid.startswith("MIG-"):
                handle = nvml.handle("DeviceGetDeviceHandleFromMigDeviceHandle", handle)
            found[uuid] = nvml.address(handle)
    return found
