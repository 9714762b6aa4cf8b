"""NVIDIA: which GPUs a process can use, CUDA's order, MIG instances, and CUDA_VISIBLE_DEVICES.

The GPUs are found in the driver's procfs, in /dev and, failing those, through NVML.
"""

from __future__ import annotations

from ..base import files
from ..base.hints import Any, Mapping, Sequence
from ..base.text import shown, whole_number
from . import pci
from .model import Device, Seen, View, in_order

MASK = "CUDA_VISIBLE_DEVICES"
_DRIVER = "/proc/driver/nvidia"
_NUMBERS_EACH_INSTANCE = 570  # before this driver, a process has one MIG instance at most
_UUID_LENGTH = 40


def read(bus: pci.Bus) -> list[Device]:
    names = map(pci.canonical, files.names(f"{bus.root}{_DRIVER}/gpus"))
    listed = sorted(filter(None, names), key=pci.sort_key)
    existing = files.numbered(f"{bus.root}/dev", "nvidia")
    minors = {n for n in existing if bus.is_reachable(f"/dev/nvidia{n}")}
    instances = _mig_instances(bus.root)
    all_bound = _bound_to_driver(bus) if len(minors) > len(listed) else listed
    if all_bound != listed or (minors and not listed):
        # A privileged container can open more GPUs than procfs lists. Under gVisor it lists none.
        devices = _from_nvml(bus) or _from_pci(bus, all_bound, len(minors))
    elif not existing and (devices := _from_nvml(bus)):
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


def _information(root: str, address: str) -> dict[str, str]:
    """Reading this file wakes the GPU and can block on the driver's lock, so we avoid it."""
    facts = files.table(files.read(f"{root}{_DRIVER}/gpus/{address}/information"))
    return {name: value for name, value in facts.items() if "?" not in value}  # "?" is unknown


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
    facts = _information(bus.root, address)
    if facts.get("GPU Excluded", "No") != "No":
        return None
    minor = whole_number(facts.get("Device Minor", ""))
    model, uuid = facts.get("Model", ""), facts.get("GPU UUID", "")
    reachable = minor is None or bus.is_reachable(f"/dev/nvidia{minor}")
    return bus.device("nvidia", address)._replace(
        number=minor, reachable=reachable, model=model, uuid=uuid
    )


def _nvml() -> Any:
    try:
        from . import nvml
    except ImportError:  # a Python without ctypes
        return None
    return nvml


def _from_nvml(bus: pci.Bus) -> list[Device]:
    nvml = None if bus.root else _nvml()
    return nvml.gpus(bus) if nvml else []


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
        and bus.is_accelerator(address)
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


def view(devices: Sequence[Device], environ: Mapping[str, str], live: bool) -> View:
    entries = [entry.strip() for entry in environ.get(MASK, "").split(",")]
    one_instance = 0 < devices[0].driver < _NUMBERS_EACH_INSTANCE
    if entries[0].startswith(("GPU-", "MIG-")):
        found = _by_uuid(devices, entries, live)
        return found._replace(one_at_a_time=one_instance and entries[0].startswith("MIG-"))
    partitioned = [device for device in devices if device.instances]
    if partitioned and one_instance:
        devices = partitioned[:1]
    elif partitioned:
        devices = [d._replace(part=part) for d in devices for part in range(d.instances or 1)]
    indexes = _indexes(entries, len(devices)) if MASK in environ else range(len(devices))
    doubt = _doubt_about_order(devices, environ)
    seen = [Seen(i, None if doubt else devices[n], str(n)) for i, n in enumerate(indexes)]
    return View("nvidia", tuple(seen), doubt)


def _doubt_about_order(devices: Sequence[Device], environ: Mapping[str, str]) -> str:
    if len({bool(device.instances) for device in devices}) > 1:
        return (
            f"CUDA's order of MIG instances among whole GPUs is unknown; UUIDs in {MASK} settle it"
        )
    models = sorted({device.model for device in devices} - {"", "Unknown"})
    if len(models) > 1 and environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        return (
            f"CUDA orders mixed models ({', '.join(models)}) by its own guess of their speed; "
            "CUDA_DEVICE_ORDER=PCI_BUS_ID settles it"
        )
    return ""


def _indexes(entries: list[str], count: int) -> list[int]:
    """Reads the mask's indexes as CUDA does.

    An entry need only begin with an integer. An invalid entry ends the list, and a repeated one
    hides all GPUs.
    """
    indexes: list[int] = []
    for entry in entries:
        entry = entry.removeprefix("+")
        index = whole_number(entry[: len(entry) - len(entry.lstrip("0123456789"))])
        if index in indexes:
            return []
        if index is None or index >= count:
            break
        indexes.append(index)
    return indexes


def _with_uuid(devices: Sequence[Device], entry: str, uuids: dict[str, str]) -> list[Device] | None:
    """The GPUs that a UUID or its prefix names. None if the driver's files cannot tell.

    `uuids` has the UUIDs that are known, by address. We read and add no more than we must.
    """
    if entry.startswith("MIG-") and not entry.startswith("MIG-GPU-"):
        return None
    prefix = entry.removeprefix("MIG-").partition("/")[0].lower()
    matches = []
    for device in devices:
        if device.pci not in uuids:
            uuids[device.pci] = _information("", device.pci).get("GPU UUID", "")
        if uuids[device.pci].lower().startswith(prefix):
            matches.append(device)
            if len(prefix) == _UUID_LENGTH:
                break
    return matches if matches or all(uuids.values()) else None


def _by_uuid(devices: Sequence[Device], entries: list[str], live: bool) -> View:
    uuids = {device.pci: device.uuid for device in devices if device.uuid or not live}
    addresses: dict[str, str] = {}  # by entry; NVML is asked once, for all of them
    seen: list[Seen] = []
    doubt = ""
    for entry in entries:
        if not entry.startswith(entries[0][:4]):
            break
        if entry in (earlier.selector for earlier in seen):
            return View("nvidia")
        matches = _with_uuid(devices, entry, uuids)
        if matches is None and live and (nvml := _nvml()):
            addresses = addresses or nvml.addresses(entries)
            matches = [d for d in devices if d.pci and d.pci == addresses[entry]] or None
        if matches is None:
            doubt = f"only NVML, on the node itself, can place {shown(MASK, entry)}"
            seen.append(Seen(len(seen), None, entry))
        elif len(matches) == 1:
            siblings = sum(s.device is not None and s.device.pci == matches[0].pci for s in seen)
            seen.append(Seen(len(seen), matches[0]._replace(part=siblings), entry))
        else:
            break
    return View("nvidia", tuple(seen), doubt)


def isolate(chosen: Sequence[Seen], environ: Mapping[str, str]) -> dict[str, str]:
    return {MASK: ",".join(seen.selector for seen in chosen)}
