"""What the hook reads of torch's own state, and of the process's memory."""

from __future__ import annotations

from .frames import Frame
from .growth import Growth
from .records import Record

ANOMALY_DETECTION, TRACEMALLOC = "anomaly detection", "tracemalloc"
# Variables that matter once the rank has started its accelerator.
DEVICE_VARIABLES = (
    "CUDA_LAUNCH_BLOCKING",
    "HIP_LAUNCH_BLOCKING",
    "AMD_SERIALIZE_KERNEL",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
    "TORCH_CUDA_SANITIZER",
    "TORCH_NCCL_NAN_CHECK",
    "NCCL_DEBUG",
    "NCCL_DEBUG_SUBSYS",
)
DISTRIBUTED_DEBUG = "TORCH_DISTRIBUTED_DEBUG"


class Setting(Record):
    name: str
    value: str
    share: float  # of the recent time in which it was on
    site: Frame | None = None  # the user's line that set it, if any did


class TorchState(Record):
    settings: tuple[Setting, ...] = ()
    device_memory: Growth = Growth()  # that tensors hold at the end of a step
    peak_memory: int = 0  # bytes of host memory, once the script has ended
