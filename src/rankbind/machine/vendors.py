"""One row for each accelerator vendor: all that is known of it outside its own file."""

from __future__ import annotations

from ..base.hints import Any, Mapping, Record, Sequence
from .model import Seen

ANY = "gpu"  # as --device: whichever vendor has a device
INTEL_GRAPHICS = "0000:00:02.0"  # the PCI address of the graphics in every Intel processor


class DeviceNode(Record):
    """The files that a process opens to use a device: `prefix`, then a number."""

    prefix: str
    sysfs_prefix: str = ""  # with the number, a folder that links to its PCI function


class Runtime(Record):
    """The library that numbers devices. It has `<prefix>Init`, `DeviceGet` and the like."""

    name: str
    libraries: tuple[str, ...]
    prefix: str
    count_symbol: str


class Vendor(Record):
    """`machine/<name>.py` has its `view`, `isolate` and, if it has `driver_paths`, `read`."""

    name: str
    torch_device: str  # empty if only torch can tell
    backend: str  # of torch.distributed; empty if only torch can tell
    masks: tuple[str, ...]  # the variables that hide devices
    file: str = ""  # its module, if that has another name
    aliases: tuple[str, ...] = ()
    pci_id: str = ""
    driver_paths: tuple[str, ...] = ()  # the vendor's module loads only if one of these exists
    device_nodes: tuple[DeviceNode, ...] = ()
    hwloc_names: tuple[str, ...] = ()  # patterns, best first, numbered in the runtime's order
    hwloc_sorted_name: str = ""  # such a pattern, which newer tools number in PCI order
    integrated_address: str = ""  # where built-in graphics always sits
    in_pci_order: bool = True  # whether the runtime's order follows from the addresses
    isolating_renumbers: bool = True  # an isolated rank's devices count from 0
    uses_one_ccl: bool = False
    always_exported: tuple[str, ...] = ()  # each is set to the selector of the rank's device
    torch_module: str = ""  # to import before torch knows the device type
    torch_package: str = ""  # which provides that module
    torch_takes_index: bool = True  # false if a process has one device, named without an index
    runtime: Runtime | None = None
    order_fix: str = ""  # the advice if the runtime's order is not the planned one
    threads_fix: str = ""  # the advice if the runtime's threads leave the rank's CPUs

    def module(self) -> Any:
        return __import__(self.file or self.name, globals(), level=1)

    def isolate(self, chosen: Sequence[Seen], environ: Mapping[str, str]) -> dict[str, str]:
        """The variables that leave a process only these of its devices."""
        variables: dict[str, str] = self.module().isolate(chosen, environ)
        return variables

    def exports(self, chosen: Sequence[Seen]) -> dict[str, str]:
        """The variables without which the runtime would not take the planned device."""
        return dict.fromkeys(self.always_exported, chosen[0].selector) if chosen else {}


_HIP_LIBRARIES = (
    "libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5",
    "/opt/rocm/lib/libamdhip64.so",
)  # fmt: skip
OTHER = Vendor(
    name="other",
    file="other_accelerators",
    torch_device="",
    backend="",
    masks=("ASCEND_RT_VISIBLE_DEVICES", "NEURON_RT_VISIBLE_CORES"),
)
# In order of preference, where a node has several.
VENDORS = (
    Vendor(
        name="nvidia",
        aliases=("cuda",),
        torch_device="cuda",
        backend="nccl",
        masks=("CUDA_VISIBLE_DEVICES",),
        pci_id="10de",
        driver_paths=("/proc/driver/nvidia", "/dev/nvidiactl", "/dev/dxg"),
        device_nodes=(DeviceNode("/dev/nvidia"),),
        hwloc_names=(r"nvml(\d+)",),
        runtime=Runtime("CUDA", ("libcuda.so.1",), "cu", "cuDeviceGetCount"),
        order_fix="set `CUDA_DEVICE_ORDER=PCI_BUS_ID`",
    ),
    Vendor(
        name="amd",
        aliases=("rocm", "hip"),
        torch_device="cuda",
        backend="nccl",
        masks=("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
        pci_id="1002",
        driver_paths=("/sys/devices/virtual/kfd", "/sys/class/kfd"),
        device_nodes=(DeviceNode("/dev/dri/renderD"),),
        hwloc_names=(r"opencl\d+d(\d+)", r"renderD(\d+)"),
        hwloc_sorted_name=r"rsmi(\d+)",  # from ROCm 6.1
        in_pci_order=False,
        runtime=Runtime("HIP", _HIP_LIBRARIES, "hip", "hipGetDeviceCount"),
        threads_fix="set `HSA_OVERRIDE_CPU_AFFINITY_DEBUG=0`",
    ),
    Vendor(
        name="gaudi",
        aliases=("hpu", "habana"),
        torch_device="hpu",
        backend="hccl",
        masks=("HLS_MODULE_ID", "HABANA_VISIBLE_MODULES"),
        pci_id="1da3",
        driver_paths=("/sys/class/accel", "/sys/class/habanalabs"),
        device_nodes=(
            DeviceNode("/dev/accel/accel", "/sys/class/accel/accel"),
            DeviceNode("/dev/hl", "/sys/class/habanalabs/hl"),
        ),
        isolating_renumbers=False,
        always_exported=("HLS_MODULE_ID",),  # or the bridge asks for the module LOCAL_RANK
        torch_module="habana_frameworks.torch.distributed.hccl",
        torch_package="habana-torch-plugin",
        torch_takes_index=False,
    ),
    Vendor(
        name="intel",
        aliases=("xpu",),
        torch_device="xpu",
        backend="xccl",
        masks=("ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR"),
        pci_id="8086",
        driver_paths=("/sys/class/drm",),
        device_nodes=(DeviceNode("/dev/dri/renderD"),),
        hwloc_names=(r"ze(\d+)",),
        integrated_address=INTEL_GRAPHICS,
        uses_one_ccl=True,
    ),
    OTHER,
)
MASKS = tuple(dict.fromkeys(mask for vendor in VENDORS for mask in vendor.masks))


def find(name: str) -> Vendor | None:
    """By name or alias."""
    return next((row for row in VENDORS if name == row.name or name in row.aliases), None)


def with_pci_id(pci_id: str) -> Vendor | None:
    return next((row for row in VENDORS if pci_id and pci_id == row.pci_id), None)
