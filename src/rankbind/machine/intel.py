"""Intel GPUs: DRM's cards and tiles, Level Zero's hierarchy and mask, and SYCL's selector."""

from __future__ import annotations

from ..base import files
from ..base.hints import Mapping, Sequence
from ..base.text import shown, whole_number
from . import pci, vendors
from .model import Device, Seen, View, grouped, in_order

MASK = "ZE_AFFINITY_MASK"
_SELECTOR = "ONEAPI_DEVICE_SELECTOR"


def read(bus: pci.Bus) -> list[Device]:
    folder = f"{bus.root}/sys/class/drm"
    cards = None
    devices = []
    for minor in files.numbered(folder, "renderD"):
        address = bus.address_behind(f"{folder}/renderD{minor}/device")
        if not address or bus.attribute(address, "vendor") != "8086":
            continue
        if cards is None:
            numbers = files.numbered(folder, "card")
            cards = {bus.address_behind(f"{folder}/card{n}/device"): n for n in numbers}
        tiles = len(files.numbered(f"{bus.folder}/{address}", "tile"))  # the xe driver
        # Under i915 a media engine is a `gt` too; only the Max series (0bdx) has real tiles.
        if not tiles and bus.attribute(address, "device")[:3] in ("0bd", "0b6", ""):
            tiles = len(files.numbered(f"{folder}/card{cards.get(address)}/gt", "gt"))
        reachable = bus.is_reachable(f"/dev/dri/renderD{minor}")
        card = bus.device("intel", address)._replace(number=minor, reachable=reachable)
        card = card._replace(integrated=address == vendors.INTEL_GRAPHICS)
        devices += [card._replace(part=tile) for tile in range(tiles or 1)]
    return in_order(sorted(devices, key=lambda device: (pci.sort_key(device.pci), device.part)))


def view(devices: Sequence[Device], environ: Mapping[str, str], live: bool) -> View:
    if environ.get("ZE_ENABLE_PCI_ID_DEVICE_ORDER") != "1":
        devices = sorted(devices, key=lambda device: device.integrated)
    entries = {entry.strip() for entry in environ.get(MASK, "").split(",")} - {"", "default"}
    if environ.get("ZE_FLAT_DEVICE_HIERARCHY", "FLAT").upper() == "COMPOSITE":
        chosen = _composite(devices, entries)
    else:  # the mask is a set of tile numbers: it cannot reorder, and `card.tile` is ignored
        wanted = set(map(whole_number, entries))
        chosen = [(tile, str(n)) for n, tile in enumerate(devices) if not entries or n in wanted]
    indexes = _selected(environ.get(_SELECTOR, ""), len(chosen))
    doubt = ""
    if indexes is None:
        doubt = f"rankbind cannot tell how {shown(_SELECTOR, environ[_SELECTOR])} numbers devices"
    else:
        chosen = [chosen[index] for index in indexes]
    # PyTorch counts an integrated GPU only if the host has no other GPU.
    chosen = [entry for entry in chosen if not entry[0].integrated] or chosen
    seen = [Seen(i, None if doubt else d, name) for i, (d, name) in enumerate(chosen)]
    return View("intel", tuple(seen), doubt)


def _composite(tiles: Sequence[Device], entries: set[str]) -> list[tuple[Device, str]]:
    """A card is one device, whichever of its tiles the mask names."""
    chosen = []
    for number, card in enumerate(grouped(tiles, lambda tile: tile.pci).values()):
        named = [tile for tile in card if f"{number}.{tile.part}" in entries]
        if not entries or str(number) in entries:
            chosen.append((card[0], str(number)))
        elif named:
            chosen.append((named[0], ",".join(f"{number}.{tile.part}" for tile in named)))
    return chosen


def _selected(selector: str, count: int) -> list[int] | None:
    """The devices that SYCL's selector keeps. None if it uses sub-devices or `!` filters."""
    terms = [term.strip().lower().partition(":") for term in selector.split(";") if term.strip()]
    ours = [
        (backend, which)
        for backend, _, which in terms
        if backend.lstrip("!") in ("level_zero", "*")
    ]
    words = {word.strip() for _, which in ours for word in which.split(",")}
    if any(backend[0] == "!" for backend, _ in ours) or any("." in word for word in words):
        return None
    everything = not ours or words & {"*", "gpu"}
    return [index for index in range(count) if everything or str(index) in words]


def isolate(chosen: Sequence[Seen], environ: Mapping[str, str]) -> dict[str, str]:
    variables = {MASK: ",".join(seen.selector for seen in chosen)}
    if any(map(str.isdigit, environ.get(_SELECTOR, ""))):  # its indexes would no longer be right
        variables[_SELECTOR] = "level_zero:gpu"
    return variables
