"""NVIDIA's management library, for where the driver's files fall short. It starts no CUDA."""

from __future__ import annotations

import ctypes

from ..base.hints import Collection, Iterable
from . import pci
from .model import Device

_LIBRARIES = ("libnvidia-ml.so.1", "/usr/lib/wsl/lib/libnvidia-ml.so.1")
_TEXT_BYTES = 96
FUNCTION_NOT_FOUND = 13
_FIELD_BITS = {1: 32, 2: 64, 3: 64, 4: 64, 5: 32, 6: 16}  # by the integer types of a field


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


class _FieldValue(ctypes.Structure):
    _fields_ = (
        ("field", ctypes.c_uint),
        ("scope", ctypes.c_uint),
        ("timestamp", ctypes.c_longlong),
        ("latency", ctypes.c_longlong),
        ("type", ctypes.c_int),
        ("status", ctypes.c_int),
        ("value", ctypes.c_ulonglong),  # a union, of which a narrower type fills only the start
    )


class Session:
    """If the library is absent or does not start, every call fails."""

    def __init__(self) -> None:
        self._library = None
        for name in _LIBRARIES:
            try:
                self._library = ctypes.CDLL(name)
            except OSError:
                continue
            break
        self.is_open = self.call("Init_v2")
        if not self.is_open:
            self._library = None

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *error: object) -> None:
        self.call("Shutdown")

    def status(self, name: str, *arguments: object) -> int:
        """Calls `nvml<name>`, and returns its status, which is 0 on success."""
        function = getattr(self._library, f"nvml{name}", None)
        return FUNCTION_NOT_FOUND if function is None else int(function(*arguments))

    def call(self, name: str, *arguments: object) -> bool:
        return self.status(name, *arguments) == 0

    def handle(self, name: str, *keys: object) -> ctypes.c_void_p | None:
        handle = ctypes.c_void_p()
        return handle if self.call(name, *keys, ctypes.byref(handle)) else None

    def number(self, name: str, *arguments: object, wide: bool = False) -> int | None:
        number = ctypes.c_ulonglong() if wide else ctypes.c_uint()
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

    def fields(self, gpu: ctypes.c_void_p, wanted: Collection[int]) -> dict[int, int]:
        """The values of those of NVML's numbered fields that this GPU and driver have."""
        values = (_FieldValue * len(wanted))(*map(_FieldValue, wanted))
        if not self.call("DeviceGetFieldValues", gpu, len(wanted), values):
            return {}
        return {
            value.field: value.value % (1 << _FIELD_BITS[value.type])
            for value in values
            if value.status == 0 and value.type in _FIELD_BITS
        }

    def mig_instances(self, gpu: ctypes.c_void_p, mask: Iterable[str]) -> set[tuple[int, int]]:
        """The GPU instance and compute instance of each MIG device that this process may use.

        They are those that the mask names by UUID or, if it names none, all that NVML shows.
        """
        uuids = [entry.strip() for entry in mask if entry.strip().startswith("MIG-")]
        devices = [self.by_uuid(uuid) for uuid in uuids]
        if not any(devices):
            indexes = range(self.number("DeviceGetMaxMigDeviceCount", gpu) or 0)
            devices = [self.handle("DeviceGetMigDeviceHandleByIndex", gpu, n) for n in indexes]
        found = set()
        for device in filter(None, devices):
            gpu_instance = self.number("DeviceGetGpuInstanceId", device)
            compute_instance = self.number("DeviceGetComputeInstanceId", device)
            is_on_gpu = self.address(self.parent(device)) == self.address(gpu)
            if is_on_gpu and gpu_instance is not None and compute_instance is not None:
                found.add((gpu_instance, compute_instance))
        return found

    def by_uuid(self, uuid: str) -> ctypes.c_void_p | None:
        return self.handle("DeviceGetHandleByUUID", uuid.encode("ascii", "replace"))

    def parent(self, mig_device: ctypes.c_void_p) -> ctypes.c_void_p | None:
        return self.handle("DeviceGetDeviceHandleFromMigDeviceHandle", mig_device)


def gpus(bus: pci.Bus) -> list[Device]:
    """The GPUs that this process may use, whatever CUDA_VISIBLE_DEVICES says."""
    found = []
    with Session() as nvml:
        for index in range(nvml.number("DeviceGetCount_v2") or 0):
            handle = nvml.handle("DeviceGetHandleByIndex_v2", index)
            if handle is not None:  # the count includes GPUs that are not permitted
                gpu = bus.device("nvidia", nvml.address(handle))._replace(
                    model=nvml.text("DeviceGetName", handle),
                    uuid=nvml.text("DeviceGetUUID", handle),
                    number=nvml.number("DeviceGetMinorNumber", handle),  # WSL has none
                )
                found.append(gpu)
    return found


def addresses(uuids: Iterable[str]) -> dict[str, str]:
    """The PCI address of each GPU, or of each MIG instance's parent; empty if unknown."""
    found = {}
    with Session() as nvml:
        for uuid in uuids:
            handle = nvml.by_uuid(uuid)
            if handle is not None and uuid.startswith("MIG-"):
                handle = nvml.parent(handle)
            found[uuid] = nvml.address(handle)
    return found
