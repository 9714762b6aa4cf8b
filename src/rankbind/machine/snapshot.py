"""A `Machine` as versioned JSON. Every later release must open every version written here.

It holds no host name, GPU UUID, serial number or network address.
"""

from __future__ import annotations

import json
import re
from typing import Any, TypeVar

from ..base.cpulist import MAX_CPUS, format_list, parse_typed
from ..base.errors import RankbindError
from ..base.text import clip
from . import pci, vendors
from .model import Core, Device, Machine, Nic, Numa, check_size

FORMAT = "rankbind-machine"
VERSION = 1
_AGAIN = "make it again with `rankbind snapshot`"
_MAX_INSTANCES = 64  # CUDA numbers no more
_ONE_OR_TWO = re.compile(r"([0-9]{1,5})(?:([,-])([0-9]{1,5}))?")
_T = TypeVar("_T")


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


def parse(text: str, origin: str) -> Machine:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise RankbindError(f"{origin} is truncated or damaged JSON: {error}", _AGAIN) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise RankbindError(f'{origin} is JSON, but lacks "format": "{FORMAT}"', _AGAIN)
    try:
        if _get(document, "version", int) > VERSION:
            raise RankbindError(
                f"it has the newer snapshot version {document['version']}, "
                f"and this rankbind reads up to {VERSION}",
                "upgrade rankbind",
            )
        return _machine(document)
    except RankbindError as error:
        raise RankbindError(f"{origin}: {error.message}", error.fix or _AGAIN) from None


def _checked(value: object, kind: type[_T], name: str) -> _T:
    if type(value) is not kind:
        raise RankbindError(
            f"{name!r} should be of type {kind.__name__}, but is {clip(repr(value), 40)}"
        )
    return value


def _get(entry: dict[str, Any], key: str, kind: type[_T]) -> _T:
    if key not in entry:
        raise RankbindError(f"{key!r} is missing")
    value = entry[key]
    return value if type(value) is kind else _checked(value, kind, key)


def _optional(entry: dict[str, Any], key: str) -> int | None:
    return None if entry.get(key) is None else _get(entry, key, int)


def _all(entry: dict[str, Any], key: str, kind: type[_T]) -> tuple[_T, ...]:
    return tuple(_checked(item, kind, key) for item in _get(entry, key, list))


def _address(entry: dict[str, Any]) -> str:
    if address := pci.canonical(_get(entry, "pci", str)):
        return address
    raise RankbindError(f"{clip(entry['pci'])!r} is not a PCI address")


def _numa(entry: dict[str, Any]) -> Numa:
    row = _get(entry, "distances", dict)
    # The distances are checked in bulk, because there is one for each pair of NUMA nodes.
    keys = "".join(row)
    if row and not (keys.isascii() and keys.isdigit() and all(row) and max(map(len, row)) < 9):
        raise RankbindError("'distances' must be keyed by NUMA node")
    if set(map(type, row.values())) - {int}:
        raise RankbindError("'distances' should all be of type int")
    distances = dict(zip(map(int, row), row.values(), strict=True))
    return Numa(_get(entry, "id", int), _get(entry, "has_memory", bool), distances)


def _cores(entries: tuple[dict[str, Any], ...]) -> tuple[Core, ...]:
    cores = []
    seen: set[int] = set()
    for entry in entries:
        cpus = _cpus_of_core(_get(entry, "cpus", str))
        if not cpus or not seen.isdisjoint(cpus):
            raise RankbindError(f"the core {clip(entry['cpus'])!r} is empty or repeats a CPU")
        seen.update(cpus)
        place = (_optional(entry, "numa"), _get(entry, "socket", int), _get(entry, "l3", int))
        cores.append(Core(cpus, *place, _get(entry, "efficient", bool)))
    return tuple(sorted(cores))


def _cpus_of_core(text: str) -> tuple[int, ...]:
    """Has a fast path for one or two CPUs, since the general parser would dominate loading."""
    if plain := _ONE_OR_TWO.fullmatch(text):
        first, last = int(plain[1]), int(plain[3] or plain[1])
        if first <= last < MAX_CPUS:
            is_range = plain[2] != "," or first == last
            return tuple(range(first, last + 1)) if is_range else (first, last)
    return tuple(sorted(parse_typed(text)))


def _device(entry: dict[str, Any]) -> Device:
    if _get(entry, "vendor", str) not in (vendor.name for vendor in vendors.VENDORS):
        raise RankbindError(f"the vendor {clip(entry['vendor'])!r} is unknown")
    return Device(
        vendor=entry["vendor"],
        pci=_get(entry, "pci", str) and _address(entry),
        numa=_all(entry, "numa", int),
        order=_get(entry, "order", int),
        part=_get(entry, "part", int),
        bridges=_all(entry, "bridges", str),
        model=_get(entry, "model", str),
        number=_optional(entry, "number"),
        reachable=_get(entry, "reachable", bool),
        integrated=_get(entry, "integrated", bool),
        instances=min(_optional(entry, "instances") or 0, _MAX_INSTANCES),
        driver=_optional(entry, "driver") or 0,
    )


def _nic(entry: dict[str, Any]) -> Nic:
    place = (_all(entry, "numa", int), _all(entry, "bridges", str))
    return Nic(_get(entry, "name", str), _address(entry), _get(entry, "kind", str), *place)


def _machine(document: dict[str, Any]) -> Machine:
    quota = document.get("cpu_quota")
    if quota is not None and (type(quota) not in (int, float) or not 0 < quota < 1e9):
        raise RankbindError(
            f"'cpu_quota' should be a positive number, but is {clip(repr(quota), 40)}"
        )
    numa, devices, nics = (_all(document, key, dict) for key in ("numa", "devices", "nics"))
    check_size(len(numa), len(devices) + len(nics))
    machine = Machine(
        cores=_cores(_all(document, "cores", dict)),
        numa=tuple(map(_numa, numa)),
        allowed_cpus=parse_typed(_get(document, "allowed_cpus", str)),
        allowed_memory=parse_typed(_get(document, "allowed_memory", str)),
        devices=tuple(map(_device, devices)),
        nics=tuple(map(_nic, nics)),
        cpu_quota=quota,
        unordered_vendors=_all(document, "unordered_vendors", str),
        driverless=_all(document, "driverless", str),
        cpu_only=_get(document, "cpu_only", bool),
    )
    if not machine.allowed_cpus & machine.cpus:
        raise RankbindError("it allows none of its CPUs")
    return machine._replace(allowed_cpus=machine.allowed_cpus & machine.cpus)
