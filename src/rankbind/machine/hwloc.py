"""A `Machine` from hwloc's XML, formats 1, 2 and 3."""

from __future__ import annotations

import re
from collections import defaultdict
from xml.etree.ElementTree import Element, ParseError, fromstring

from ..base.cpulist import MAX_CPUS
from ..base.errors import RankbindError
from ..base.hints import Iterator, Record
from . import other_accelerators, pci, sysfs, vendors
from .model import Core, Device, Locality, Machine, Nic, Numa, check_size, grouped, in_order

_NEWEST_FORMAT = 3
_FIRST_AFTER_SORTING = (2, 11)  # from this hwloc on, vendors' tools may sort by PCI address


class _Accelerator(Record):
    device: Device
    names: list[str]  # of its OS devices

    def numbers(self, pattern: str) -> list[int]:
        """The numbers in those names that match, such as 3 for `nvml3`."""
        matches = (re.fullmatch(pattern, name) for name in self.names if pattern)
        return [int(match[1]) for match in matches if match]


def parse(text: str) -> Machine:
    if "<!ENTITY" in text:
        raise RankbindError("it defines XML entities, which no hwloc file does")
    try:
        root = fromstring(text.partition("?>")[2] if text.startswith("<?xml") else text)
    except ParseError as error:
        raise RankbindError(f"it is truncated or damaged XML: {error}") from None
    top = root.find("object")
    if root.tag != "topology" or top is None:
        raise RankbindError(f"it is XML, but not an hwloc topology: its root is <{root.tag}>")
    try:
        if int(root.get("version", "1").partition(".")[0]) > _NEWEST_FORMAT:
            raise RankbindError(
                f"it has the newer hwloc format version {root.get('version')}", "upgrade rankbind"
            )
        return _machine(root, top)
    except (ValueError, LookupError) as error:
        raise RankbindError(f"it has a missing or malformed attribute: {error}") from None


def _set(element: Element, name: str = "cpuset") -> frozenset[int]:
    """Parses hwloc's bitmap: words of 32 bits, the highest first. Empty words are skipped."""
    before, *words = element.get(name, "").removeprefix("0xf...f").split("x")
    if before.strip(",0"):
        raise RankbindError(f"a {name} is not a list of words such as 0x0000000f")
    members = []
    place = 0
    for word in reversed(words):
        end = word.find(",")
        if end >= 0:
            place += word.rfind(",") + 1 - end  # the commas that follow it
        bits = int(word[:end] if end >= 0 else word, 16)
        if bits < 0 or (bits and 32 * place + bits.bit_length() > MAX_CPUS):
            raise RankbindError(f"a {name} is negative or exceeds the limit of {MAX_CPUS} CPUs")
        while bits:
            lowest = bits & -bits
            members.append(32 * place + lowest.bit_length() - 1)
            bits ^= lowest
    return frozenset(members)


def _number(element: Element) -> int:
    number = int(element.attrib["os_index"])
    if not 0 <= number < MAX_CPUS:
        raise RankbindError(
            f"a {element.get('type')} has the number {number}, but the limit is {MAX_CPUS}, from 0"
        )
    return number


def _objects(top: Element, kind: str) -> list[Element]:
    return [element for element in top.iter("object") if element.get("type") == kind]


def _machine(root: Element, top: Element) -> Machine:
    by_type = defaultdict(list, grouped(top.iter("object"), lambda element: element.get("type")))
    check_size(len(by_type["NUMANode"]), 0)
    cores = _cores(top, by_type)
    distances = _distances(root, top)
    sizes = {_number(entry): int(entry.get("local_memory", 0)) for entry in by_type["NUMANode"]}
    numa = [Numa(n, sizes[n] > 0, distances.get(n, {})) for n in sorted(sizes)]
    numa = numa or [Numa(0, True, {})]
    cpus = frozenset(cpu for core in cores for cpu in core.cpus)
    machine = Machine(
        cores=cores,
        numa=tuple(numa),
        allowed_cpus=_set(top, "allowed_cpuset") & cpus or cpus,
        allowed_memory=_set(top, "allowed_nodeset") or frozenset(entry.id for entry in numa),
    )
    infos = (*root.findall("info"), *root.findall("object/info"))
    text = next((i.get("value", "") for i in infos if i.get("name") == "hwlocVersion"), "")
    version = tuple(map(int, re.findall(r"\d{1,4}", text)[:2]))
    return _with_peripherals(machine, top, version)


def _cores(top: Element, by_type: dict[str | None, list[Element]]) -> tuple[Core, ...]:
    """Finds the cores by their CPU sets, because the XML's nesting differs between formats."""
    cpus = frozenset(map(_number, by_type["PU"])) or _set(top)
    if not cpus:
        raise RankbindError("it describes no CPU")
    # HBM repeats the CPUs of its DDR and CXL spans several: the smallest, lowest NUMA node wins.
    alike = grouped(sorted(by_type["NUMANode"], key=_number), lambda entry: entry.get("cpuset"))
    lowest = [(_set(entries[0]), _number(entries[0])) for entries in alike.values()]
    lowest.sort(key=lambda pair: len(pair[0]))
    numa_of = {cpu: numa for members, numa in reversed(lowest) for cpu in members}
    socket_of: dict[int, int] = {}
    for position, package in enumerate(by_type["Package"] + by_type["Socket"]):
        socket_of |= dict.fromkeys(_set(package), int(package.get("os_index", position)))
    l3_of: dict[int, int] = {}
    for cache in by_type["L3Cache"] + by_type["Cache"]:
        if cache.get("depth") == "3" and (members := _set(cache)):
            l3_of |= dict.fromkeys(members, min(members))
    groups = [_set(core) & cpus for core in by_type["Core"]]
    groups += [frozenset([cpu]) for cpu in cpus.difference(*groups)]  # files stripped of cores
    cores = []
    for threads in sorted(tuple(sorted(group)) for group in groups if group):
        cpu = threads[0]
        home = numa_of.get(cpu) if lowest else 0
        cores.append(Core(threads, home, socket_of.get(cpu, 0), l3_of.get(cpu, -1), False))
    return tuple(cores)


def _distances(root: Element, top: Element) -> dict[int, dict[int, int]]:
    ids: list[int] = []
    values: list[int] = []
    for matrix in root.iter("distances2"):
        if matrix.get("type") == "NUMANode" and matrix.get("name", "NUMALatency") == "NUMALatency":
            ids, values = (
                list(map(int, " ".join(part.text or "" for part in matrix.iter(tag)).split()))
                for tag in ("indexes", "u64values")
            )
    if (old := top.find("distances")) is not None:  # format 1: in file order, and maybe relative
        ids = list(map(_number, _objects(top, "NUMANode")))
        base = float(old.get("latency_base", 1))
        values = [round(float(cell.attrib["value"]) * base) for cell in old.iter("latency")]
    if len(values) != len(ids) ** 2:
        return {}
    size = len(ids)
    return {
        numa: dict(zip(ids, values[row * size : (row + 1) * size], strict=True))
        for row, numa in enumerate(ids)
    }


def _functions(top: Element) -> Iterator[tuple[Element, Element, tuple[str, ...]]]:
    """Each PCI function, its nearest ancestor that has CPUs, and the bridges between."""
    stack: list[tuple[Element, Element, tuple[str, ...]]] = [(top, top, ())]
    while stack:
        element, near, bridges = stack.pop()
        if element.get("type") == "PCIDev":
            yield element, near, bridges
        elif element.get("type") == "Bridge":
            root_bus = "pci" + element.get("bridge_pci", "").replace("[", "").partition("-")[0]
            bridges += (element.get("pci_busid", root_bus),)
        elif "cpuset" in element.attrib:
            near = element
        for child in element:
            if child.tag == "object" and (len(child) or child.get("type") == "PCIDev"):
                stack.append((child, near, bridges))


def _with_peripherals(machine: Machine, top: Element, version: tuple[int, ...]) -> Machine:
    locality = Locality(machine.cores)
    homes: dict[Element, tuple[int, ...]] = {}
    found: dict[vendors.Vendor, list[_Accelerator]] = defaultdict(list)
    adapters, others = [], []
    for function, near, bridges in sorted(
        _functions(top), key=lambda entry: pci.sort_key(entry[0].attrib["pci_busid"])
    ):
        address = pci.canonical(function.attrib["pci_busid"])
        pci_class, vendor_id, device_id = re.findall(r"\w+", function.attrib["pci_type"])[:3]
        if near not in homes:
            homes[near] = locality.of(_set(near))
        numa = homes[near]
        names = {entry.get("name", ""): entry for entry in _objects(function, "OSDev")}
        vendor = vendors.with_pci_id(vendor_id)
        if vendor and pci_class in pci.ACCELERATOR_CLASSES:
            integrated = address == vendor.integrated_address
            device = Device(vendor.name, address, numa, bridges=bridges, integrated=integrated)
            found[vendor].append(_Accelerator(_described(device, names), list(names)))
        elif pci_class[:2] == "02" or pci_class == "0c06":
            rdma = [name for name, entry in names.items() if _is_rdma(name, entry)]
            kind = sysfs.nic_kind(vendor_id, bool(rdma), pci_class != "0200")
            adapters += [
                Nic(name, address, kind, numa, bridges) for name in (rdma or list(names))[:1]
            ]
        elif description := other_accelerators.describe(vendor_id, device_id, pci_class):
            others.append(description)
    devices, certainty = [], {}
    for vendor in filter(found.__contains__, vendors.VENDORS):
        ordered, certainty[vendor.name] = _in_runtime_order(vendor, found[vendor], version)
        devices += in_order(part for entry in ordered for part in _parts(vendor, entry))
    return machine._replace(
        devices=tuple(devices),
        nics=tuple(adapters),
        unordered_vendors=tuple(name for name, how in certainty.items() if how == "unknown"),
        assumed_orders=tuple(name for name, how in certainty.items() if how == "assumed"),
        driverless=tuple(others),
    )


def _is_rdma(name: str, entry: Element) -> bool:
    has_guid = any(info.get("name") == "NodeGUID" for info in entry.findall("info"))
    return has_guid or re.match(r"mlx\d|rdmap|hfi\d|efa", name) is not None


def _described(device: Device, names: dict[str, Element]) -> Device:
    facts = {
        info.get("name"): info.get("value", "")
        for entry in names.values()
        for info in entry.iter("info")
    }
    uuid = facts.get("NVIDIAUUID") or ("GPU-" + facts["AMDUUID"] if facts.get("AMDUUID") else "")
    return device._replace(model=facts.get("GPUModel", ""), uuid=uuid)


def _in_runtime_order(
    vendor: vendors.Vendor, accelerators: list[_Accelerator], version: tuple[int, ...]
) -> tuple[list[_Accelerator], str]:
    """Sorts into the runtime's order, and says if that is "known", "assumed" or "unknown"."""
    for pattern in (*vendor.hwloc_names, vendor.hwloc_sorted_name):
        if all(entry.numbers(pattern) for entry in accelerators):
            ordered = sorted(accelerators, key=lambda entry: min(entry.numbers(pattern)))
            if pattern in vendor.hwloc_names or ordered != accelerators or len(ordered) == 1:
                return ordered, "known"
            # The names are in PCI order, perhaps only because the vendor's tool sorted them. That
            # is likely the runtime's order too if each device has a PCI domain of its own, since
            # drivers find domains in rising order, or if the file is older than such tools.
            domains = {pci.sort_key(entry.device.pci)[:1] for entry in ordered}
            likely = len(domains) == len(ordered) or () < version < _FIRST_AFTER_SORTING
            return ordered, "assumed" if likely else "unknown"
    return accelerators, "known" if vendor.in_pci_order or len(accelerators) == 1 else "unknown"


def _parts(vendor: vendors.Vendor, accelerator: _Accelerator) -> list[Device]:
    """A function's tiles, which hwloc names `NAME.N`, or else its partitions."""
    tiles = (accelerator.numbers(name + r"\.\d+") for name in vendor.hwloc_names)
    partitions = map(accelerator.numbers, (vendor.hwloc_sorted_name, *vendor.hwloc_names))
    numbers = next(filter(None, (*tiles, *partitions)), [0])
    return [accelerator.device._replace(part=part) for part in range(len(numbers))]
