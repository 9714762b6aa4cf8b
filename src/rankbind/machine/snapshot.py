"""A `Machine` as versioned JSON. Every later release must open every version written here.

It holds no host name, GPU UUID, serial number or network address.
"""

from __future__ import annotations

import json
from functools import cache
from typing import Any, get_type_hints

from ..base import codec
from ..base.cpulist import format_list, parse_list, parse_typed
from ..base.errors import RankbindError
from ..base.hints import T
from ..base.text import clip
from . import pci, vendors
from .model import Core, Device, Machine, Nic, Numa, check_size

FORMAT = "rankbind-machine"
VERSION = 1
_MAX_INSTANCES = 64  # CUDA numbers no more
_ENTRIES = list[dict]  # type: ignore[type-arg]
_field_types: Any = cache(get_type_hints)


def dump(machine: Machine) -> str:
    """One line for each core and device, so that it can be read and compared."""
    document: dict[str, Any] = {
        "format": FORMAT,
        "version": VERSION,
        "allowed_cpus": format_list(machine.allowed_cpus),
        "allowed_memory": format_list(machine.allowed_memory),
        "cpu_quota": machine.cpu_quota,
        "cpu_only": machine.cpu_only,
        "unordered_vendors": machine.unordered_vendors,
        "driverless": machine.driverless,
        "numa": [numa._asdict() for numa in machine.numa],
        "cores": [{**core._asdict(), "cpus": format_list(core.cpus)} for core in machine.cores],
        "devices": list(map(_device_entry, machine.devices)),
        "nics": [nic._replace(name=_anonymous(nic))._asdict() for nic in machine.nics],
    }
    lines = []
    for key, value in document.items():
        if isinstance(value, list) and value:
            lines.append(f' "{key}": [\n  ' + ",\n  ".join(map(json.dumps, value)) + "\n ]")
        else:
            lines.append(f' "{key}": {json.dumps(value)}')
    return "{\n" + ",\n".join(lines) + "\n}"


def _device_entry(device: Device) -> dict[str, object]:
    entry = device._asdict()
    del entry["uuid"]
    for optional in ("instances", "driver"):
        if not entry[optional]:
            del entry[optional]
    return entry


def _anonymous(nic: Nic) -> str:
    """The adapter's name, without the hardware address that udev may have put into it."""
    prefixes = ("enx", "wlx", "ibx", "rocex", "iwx")
    return f"nic-{nic.pci}" if nic.name.startswith(prefixes) else nic.name


def parse(text: str) -> Machine:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise RankbindError(f"it is truncated or damaged JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise RankbindError(f'it is JSON, but lacks "format": "{FORMAT}"')
    if _get(document, "version", int) > VERSION:
        raise RankbindError(
            f"it has the newer snapshot version {document['version']}, "
            f"and this rankbind reads up to {VERSION}",
            "upgrade rankbind",
        )
    quota = document.get("cpu_quota")
    if quota is not None and (type(quota) not in (int, float) or not 0 < quota < 1e9):
        raise RankbindError(
            f"'cpu_quota' should be a positive number, but is {clip(repr(quota), 40)}"
        )
    numa, devices, nics = (_get(document, key, _ENTRIES) for key in ("numa", "devices", "nics"))
    check_size(len(numa), len(devices) + len(nics))
    machine = _record(
        Machine,
        document,
        cores=_cores(_get(document, "cores", _ENTRIES)),
        numa=tuple(_record(Numa, entry) for entry in numa),
        allowed_cpus=parse_typed(_get(document, "allowed_cpus", str)),
        allowed_memory=parse_typed(_get(document, "allowed_memory", str)),
        devices=tuple(map(_device, devices)),
        nics=tuple(_record(Nic, entry, pci=_address(entry)) for entry in nics),
        assumed_orders=(),
    )
    if not machine.allowed_cpus & machine.cpus:
        raise RankbindError("it allows none of its CPUs")
    return machine._replace(allowed_cpus=machine.allowed_cpus & machine.cpus)


def _get(entry: dict[str, Any], key: str, kind: Any) -> Any:
    """The key's value as that type. Only a value that may be None may be left out."""
    value = entry.get(key)
    try:
        return value if type(value) is kind else codec.from_plain(kind, value)
    except (TypeError, ValueError):
        if key not in entry:
            raise RankbindError(f"{key!r} is missing") from None
        name = kind.__name__ if isinstance(kind, type) else kind
        found = clip(repr(value), 40)
        raise RankbindError(f"{key!r} should be of type {name}, but is {found}") from None


def _record(kind: type[T], entry: dict[str, Any], **given: object) -> T:
    """A record of that kind. The fields that are not `given` come from the entry."""
    fields = _field_types(kind).items()
    return kind(*[given[key] if key in given else _get(entry, key, hint) for key, hint in fields])


def _address(entry: dict[str, Any]) -> str:
    if address := pci.canonical(_get(entry, "pci", str)):
        return address
    raise RankbindError(f"{clip(entry['pci'])!r} is not a PCI address")


def _cores(entries: list[dict[str, Any]]) -> tuple[Core, ...]:
    cores = []
    seen: set[int] = set()
    for entry in entries:
        cpus = parse_list(_get(entry, "cpus", str))
        if not cpus or not seen.isdisjoint(cpus):
            raise RankbindError(f"the core {clip(entry['cpus'])!r} is empty or repeats a CPU")
        seen.update(cpus)
        cores.append(_record(Core, entry, cpus=tuple(sorted(cpus))))
    return tuple(sorted(cores))


def _device(entry: dict[str, Any]) -> Device:
    device = _record(Device, {"instances": 0, "driver": 0, **entry}, uuid="")
    if device.vendor not in (vendor.name for vendor in vendors.VENDORS):
        raise RankbindError(f"the vendor {clip(device.vendor)!r} is unknown")
    instances = min(device.instances, _MAX_INSTANCES)
    return device._replace(pci=device.pci and _address(entry), instances=instances)
