"""This rank's seat as the launcher left it, and the seats of the node's other ranks."""

from __future__ import annotations

import os

from ..base import cpulist, fields, procfs
from ..base.records import TYPE_CHECKING
from ..base.text import whole_number
from ..launchers.ancestry import agent_of
from ..machine import visible
from ..machine.model import Device, Seen
from ..placement.devices import assign
from ..placement.model import Seat
from ..process import affinity, memory

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from ..launchers.claim import Claim
    from ..machine.model import Machine, View

_MASKS = ("mask", "fence", "launcher_mask")


def observe(
    claim: Claim, machine: Machine, view: View, ask_pmix: Callable[[str], str | None] | None
) -> Seat:
    mask = affinity.inherited() & machine.cpus or machine.allowed_cpus
    # In a cgroup namespace the cpuset's files can be missing or another's; the mask cannot lie.
    seat = Seat(mask, machine.allowed_cpus | mask, view.devices, claim.intent)
    if memory.current():
        return seat._replace(intent="asked")
    if claim.launcher != "openmpi":
        return seat
    from ..launchers import openmpi_binding

    wider = procfs.affinity(claim.daemon_pid) if claim.daemon_pid else frozenset()
    intent = openmpi_binding.intent(claim.environ, claim.daemon_pid)
    if intent == "ask-pmix" and ask_pmix:
        policies = ask_pmix("pmix.bindto"), ask_pmix("pmix.mapby")
        cores = sum(not mask.isdisjoint(core.cpus) for core in machine.cores)
        intent = openmpi_binding.intent_from_pmix(*policies, cores)
    granted = (
        claim.allocation.granted_cpus(claim.own_name or claim.hostname)
        if claim.allocation
        else None
    )
    if (
        intent == "default"
        and (len(wider) <= (granted or len(wider)))
        and not _rebound(claim.daemon_pid)
    ):
        return seat._replace(intent="default", launcher_mask=wider)
    return seat._replace(intent="asked") if intent == "asked" else seat


def _rebound(daemon: int) -> bool:
    """Whether a wrapper between the daemon and us has changed the mask."""
    for pid in procfs.ancestors(os.getpid()):
        if pid == daemon:
            break
        if procfs.affinity(pid) != affinity.inherited():
            return True
    return False


def encode(seat: Seat) -> str:
    devices = (
        f"{device.vendor}/{device.pci}/{device.order}/{'+'.join(map(str, device.numa))}"
        if device
        else "?"
        for device in (seen.device for seen in seat.devices)
    )
    masks = {name: cpulist.format_list(getattr(seat, name)) for name in _MASKS}
    return fields.encode({**masks, "intent": seat.intent, "devices": ",".join(devices)})


def decode(texts: Sequence[str]) -> list[Seat]:
    """Seats travel with their devices' localities: a cgroup may hide those from other ranks."""
    seats = list(map(fields.Fields, texts))
    # Most ranks send the same texts, so each is parsed once.
    masks = {seat[name] for seat in seats for name in _MASKS}
    cpus = {text: cpulist.parse_list(text) for text in masks}
    views = {words: _view(words) for words in {seat.words("devices") for seat in seats}}
    return [
        Seat(
            devices=views[seat.words("devices")],
            intent=seat["intent"],
            **{name: cpus[seat[name]] for name in _MASKS},
        )
        for seat in seats
    ]


def _view(words: Sequence[str]) -> tuple[Seen, ...]:
    return tuple(Seen(index, _device(word), "") for index, word in enumerate(words))


def _device(word: str) -> Device | None:
    if word.count("/") != 3:
        return None
    vendor, pci, order, nodes = word.split("/")
    numa = tuple(sorted(cpulist.parse_list(nodes.replace("+", ","))))
    return Device(vendor, pci, numa, whole_number(order) or 0)


def assume(
    claim: Claim, machine: Machine, seat: Seat, per_rank: int | None
) -> tuple[list[Seat], int]:
    """Where ranks do not meet: the node's seats as far as we can infer them, and our position."""
    ranks, position = claim.local_world_size, claim.local_rank
    starter = claim.daemon_pid
    if claim.settled:
        starter = agent_of(os.getpid(), claim.environ.get("LOCAL_RANK", ""))
    if position is None:
        return [seat._replace(intent="asked", devices=seat.devices[: len(seat.devices) == 1])], 0
    if ranks is None or (seat.intent != "default" and not _all_have_mask(claim, seat, starter)):
        own = assign([seat] * (ranks or max(position + 1, len(seat.devices))), per_rank)[position]
        return [seat._replace(intent="asked", devices=own)], 0
    if _has_private_devices(claim, machine, seat, starter):
        return [seat], 0
    return [seat] * ranks, position


def _all_have_mask(claim: Claim, seat: Seat, starter: int) -> bool:
    if claim.launcher == "slurm":
        return len(set(claim.environ.get("SLURM_CPU_BIND_LIST", "").split(","))) == 1
    if claim.launcher == "lightning":
        return True  # its rank 0 is the agent, and narrows itself only after starting the others
    return seat.mask >= procfs.affinity(starter or os.getppid())


def _has_private_devices(claim: Claim, machine: Machine, seat: Seat, starter: int) -> bool:
    """Too few devices to go round, while others are hidden: each rank was given its own."""
    if not 0 < len(seat.devices) < min(claim.local_world_size or 1, len(machine.devices)):
        return False
    if claim.launcher == "lightning":
        return False
    theirs = procfs.environ(starter) if claim.settled else None
    return theirs is None or any(
        theirs.get(name) != claim.environ.get(name) for name in visible.MASKS
    )
