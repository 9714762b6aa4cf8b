"""Which NVIDIA GPUs a process can use: from the driver's procfs, /dev and, failing those, NVML."""

from __future__ import annotations

from ..base import files
from ..base.text import whole_number
from . import device_nodes, pci
from .model import Device, in_order

_DRIVER = "/proc/driver/nvidia"


def read(bus: pci.Bus) -> list[Device]:
    names = map(pci.canonical, files.names(f"{bus.root}{_DRIVER}/gpus"))
    listed = sorted(filter(None, names), key=pci.sort_key)
    existing = files.numbered(f"{bus.root}/dev", "nvidia")
    minors = {n for n in existing if device_nodes.reachable(bus.root, f"/dev/nvidia{n}", "nvidia")}
    instances = _mig_instances(bus.root)
    all_bound = _bound_to_driver(bus) if len(minors) > len(listed) else listed
    if all_bound != listed or (minors and not listed):
        # A privileged container can open more GPUs than procfs lists. Under gVisor it lists none.
        devices = _from_nvml(bus) or _from_pci(bus, all_bound, len(minors))
    elif not existing and not bus.root and (devices := _from_nvml(bus)):
        # WSL has no /dev/nvidiaN. A headless host has none until NVML or CUDA first runs.
        others = set(listed).difference(device.pci for device in devices)
        devices += [bus.device("nvidia", address)._replace(reachable=False) for address in others]
    else:
        devices = _from_procfs(bus, listed, minors, read_all=bus.details or bool(instances))
    version = _major_version(bus.root)
    return in_order(
        device._replace(driver=version, instances=instances.get(device.number, 0))
        for device in sorted(devices, key=lambda device: pci.sort_key(device.pci))
    )


def information(root: str, address: str) -> dict[str, str]:
    """Reading this file wakes the GPU and can block on the driver's lock, so we avoid it."""
    return files.table(files.read(f"{root}{_DRIVER}/gpus/{address}/information"))


def uuid_in(facts: dict[str, str]) -> str:
    uuid = facts.get("GPU UUID", "")
    return "" if "?" in uuid else uuid


def _from_procfs(bus: pci.Bus, listed: list[str], minors: set[int], read_all: bool) -> list[Device]:
    models = {bus.attribute(address, "device") for address in listed}
    if read_all or len(models) > 1 or "" in models or _excludes_some(bus.root):
        return [device for address in listed if (device := _described(bus, address))]
    if len(minors) == len(listed):
        return [bus.device("nvidia", address) for address in listed]
    # Some GPUs are hidden. Minor numbers mostly follow PCI order, so try the likely GPUs first.
    unplaced = set(minors)
    devices = []
    for _, address in sorted(enumerate(listed), key=lambda entry: entry[0] not in minors):
        device = _described(bus, address) if unplaced else None
        if device and device.number is not None:
            unplaced.discard(device.number)
        devices.append(device or bus.device("nvidia", address)._replace(reachable=False))
    return devices


def _described(bus: pci.Bus, address: str) -> Device | None:
    """The GPU as its `information` file describes it. None if the driver excludes it."""
    facts = information(bus.root, address)
    if facts.get("GPU Excluded", "No") != "No":
        return None
    minor = whole_number(facts.get("Device Minor", ""))
    reachable = minor is None or device_nodes.reachable(bus.root, f"/dev/nvidia{minor}", "nvidia")
    return bus.device("nvidia", address)._replace(
        number=minor, reachable=reachable, model=facts.get("Model", ""), uuid=uuid_in(facts)
    )


def _from_nvml(bus: pci.Bus) -> list[Device]:
    if bus.root:
        return []
    try:
        from . import nvml
    except ImportError:  # a Python without ctypes
        return []
    return [
        bus.device("nvidia", gpu.pci)._replace(model=gpu.model, uuid=gpu.uuid, number=gpu.minor)
        for gpu in nvml.gpus()
    ]


def _from_pci(bus: pci.Bus, addresses: list[str], count: int) -> list[Device]:
    """If only `count` of these GPUs can be opened, we cannot tell which, so none has an address."""
    if len(addresses) != count:
        return [Device("nvidia", "", ())] * count
    return [
        bus.device("nvidia", address)._replace(model=bus.attribute(address, "device"))
        for address in addresses
    ]


def _bound_to_driver(bus: pci.Bus) -> list[str]:
    addresses = [
        address
        for address in files.names(bus.folder)
        if bus.attribute(address, "vendor") == "10de"
        and pci.is_accelerator_class(bus.attribute(address, "class")[:4])
        and files.link(f"{bus.folder}/{address}/driver").rpartition("/")[2] in ("nvidia", "")
    ]
    return sorted(addresses, key=pci.sort_key)


def _excludes_some(root: str) -> bool:
    parameters = files.table(files.read(f"{root}{_DRIVER}/params"))
    return any(parameters.get(name, "").strip('"') for name in ("ExcludedGpus", "GpuBlacklist"))


def _major_version(root: str) -> int:
    first_line = (files.read(f"{root}{_DRIVER}/version") or "").partition("\n")[0]
    majors = (whole_number(word.partition(".")[0]) for word in first_line.split() if "." in word)
    return next(filter(None, majors), 0)


def _mig_instances(root: str) -> dict[int | None, int]:
    """Counts each GPU's MIG devices, by its minor number: GPU instances with a compute instance."""
    folder = f"{root}{_DRIVER}/capabilities"
    counts: dict[int | None, int] = {}
    for minor in files.numbered(folder, "gpu"):
        for instance in files.numbered(f"{folder}/gpu{minor}/mig", "gi"):
            if files.numbered(f"{folder}/gpu{minor}/mig/gi{instance}", "ci"):
                counts[minor] = counts.get(minor, 0) + 1
    return counts
