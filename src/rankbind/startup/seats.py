"""The CPUs and devices that the launcher left to this rank, and what the other ranks have."""

from __future__ import annotations

import os

from ..base import procfs
from ..base.records import TYPE_CHECKING
from ..machine import vendors
from ..placement.devices import assign
from ..placement.model import Seat
from ..process import affinity, memory

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from ..launchers.claim import Claim
    from ..machine.model import Machine, View

# An agent gives each worker a new value of at least one of these.
_WORKERS_OWN = ("LOCAL_RANK", "RANK", "WORLD_SIZE", "TORCHELASTIC_ERROR_FILE", "LOCAL_SIZE")


def observe(
    claim: Claim, machine: Machine, view: View, ask_pmix: Callable[[str], str | None] | None
) -> Seat:
    mask = affinity.inherited() & machine.cpus or machine.allowed_cpus
    # In a cgroup namespace the cpuset's files can be missing or wrong, but the CPUs of our own mask
    # are certainly allowed.
    seat = Seat(mask, machine.allowed_cpus | mask, view.devices, claim.intent)
    seat = seat._replace(granted_cpus=granted_cpus(claim), task_cpus=claim.task_cpus)
    if memory.current():
        return seat._replace(intent="asked")
    if not claim.row.binding:
        return seat
    binding = __import__(f"launchers.{claim.row.binding}", globals(), fromlist=["intent"], level=2)
    wider = procfs.affinity(claim.daemon_pid) if claim.daemon_pid else frozenset()
    intent = binding.intent(claim.environ, claim.daemon_pid)
    if intent == "ask-pmix" and ask_pmix:
        policies = ask_pmix("pmix.bindto"), ask_pmix("pmix.mapby")
        cores = sum(not mask.isdisjoint(core.cpus) for core in machine.cores)
        intent = binding.intent_from_pmix(*policies, cores)
    within_grant = len(wider) <= (seat.granted_cpus or len(wider))
    if intent == "default" and within_grant and not _rebound(claim.daemon_pid):
        return seat._replace(intent="default", launcher_mask=wider)
    return seat._replace(intent="asked") if intent == "asked" else seat


def granted_cpus(claim: Claim) -> int | None:
    allocation = claim.allocation
    return allocation.granted_cpus(claim.own_name or claim.hostname) if allocation else None


def _rebound(daemon: int) -> bool:
    """Whether a wrapper between the daemon and us has changed the mask."""
    for pid in procfs.ancestors(os.getpid()):
        if pid == daemon:
            break
        if procfs.affinity(pid) != affinity.inherited():
            return True
    return False


def agent_pid(environ: Mapping[str, str]) -> int:
    """The process that started this worker: the nearest ancestor that is not the same worker."""
    for ancestor in procfs.ancestors(os.getpid()):
        theirs = procfs.environ(ancestor) or {}
        if any(name in environ and theirs.get(name) != environ[name] for name in _WORKERS_OWN):
            return ancestor
    return 0


def assume(
    claim: Claim, machine: Machine, seat: Seat, per_rank: int | None
) -> tuple[list[Seat], int]:
    """Without a roll call: the node's seats as far as we can infer them, and the index of ours."""
    ranks, position = claim.local_world_size, claim.local_rank
    starter = agent_pid(claim.environ) if claim.under_agent else claim.daemon_pid
    if position is None:
        only = seat.devices if len(seat.devices) == 1 else ()
        return [seat._replace(intent="asked", devices=only)], 0
    if ranks is None or (seat.intent != "default" and not _all_have_mask(claim, seat, starter)):
        own = assign([seat] * (ranks or max(position + 1, len(seat.devices))), per_rank)[position]
        return [seat._replace(intent="asked", devices=own)], 0
    if _has_private_devices(claim, machine, seat, starter):
        return [seat], 0
    return [seat] * ranks, position


def _all_have_mask(claim: Claim, seat: Seat, starter: int) -> bool:
    if claim.masks_alike is not None:
        return claim.masks_alike
    if claim.row.self_started:
        return True  # Lightning's rank 0 binds itself only after it has started the others
    return seat.mask >= procfs.affinity(starter or os.getppid())


def _has_private_devices(claim: Claim, machine: Machine, seat: Seat, starter: int) -> bool:
    """Whether each rank was given its own devices: we see too few for all, and more exist."""
    if not 0 < len(seat.devices) < min(claim.local_world_size or 1, len(machine.devices)):
        return False
    if claim.row.self_started:
        return False
    theirs = procfs.environ(starter) if claim.under_agent else None
    return theirs is None or any(
        theirs.get(name) != claim.environ.get(name) for name in vendors.MASKS
    )
