"""Network adapters from sysfs."""

from __future__ import annotations

from ..base import files
from ..base.records import TYPE_CHECKING
from .model import Nic

if TYPE_CHECKING:
    from .pci import Bus

_KIND_BY_VENDOR = {"1d0f": "efa", "17db": "slingshot"}


def kind_of(vendor: str, rdma: bool, infiniband: bool) -> str:
    if vendor == "17db" or (rdma and vendor in _KIND_BY_VENDOR):
        return _KIND_BY_VENDOR[vendor]
    return "ethernet" if not rdma else "infiniband" if infiniband else "roce"


def read(bus: Bus) -> list[Nic]:
    """One adapter for each PCI function that is up, under the name that users know it by."""
    classes = f"{bus.root}/sys/class"
    found: dict[str, tuple[str, str] | None] = {}
    for name in files.names(f"{classes}/infiniband"):
        address = bus.address_behind(f"{classes}/infiniband/{name}/device")
        ports = f"{classes}/infiniband/{name}/ports"
        states = {
            n: files.read(f"{ports}/{n}/state") or "ACTIVE" for n in files.names(ports) or ["1"]
        }
        port = next((n for n, state in states.items() if state.endswith("ACTIVE")), None)
        infiniband = files.read(f"{ports}/{port}/link_layer") != "Ethernet"
        kind = kind_of(bus.attribute(address, "vendor"), True, infiniband)
        found.setdefault(address, (name, kind) if port else None)
    for name in files.names(f"{classes}/net"):
        address = bus.address_behind(f"{classes}/net/{name}/device")
        if (
            address
            and address not in found
            and files.read(f"{classes}/net/{name}/operstate") != "down"
        ):
            found[address] = (name, kind_of(bus.attribute(address, "vendor"), False, False))
    for name in files.names(f"{classes}/cxi"):
        address = bus.address_behind(f"{classes}/cxi/{name}/device")
        found[address] = ((found.get(address) or (name,))[0], "slingshot")
    return [
        Nic(entry[0], address, entry[1], bus.numa(address), bus.bridges(address))
        for address, entry in sorted(found.items())
        if address and entry
    ]
