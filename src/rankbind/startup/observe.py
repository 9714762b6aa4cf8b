"""The first step: read all that deciding will need, and change nothing."""

from __future__ import annotations

import os
import sys

from ..base import procfs
from ..base.errors import RankbindError
from ..base.hints import Callable, Mapping
from ..base.options import Options
from ..findings.catalogue import Finding
from ..launchers.claim import Claim, two_agents
from ..machine import sysfs, vendors, visible
from ..machine.model import Machine, View
from ..placement.devices import assign
from ..placement.model import Seat
from ..process import affinity, inherited, memory
from . import planning
from .model import AGENT, ALONE, NODE, RANK, Command, Observation
from .variables import isolates

Ask = Callable[[str], str | None]  # gives the value that the launcher has for a key, if any

_DOUBT_FIXES = {
    "stale-variable": "unset it",
    "split-job": "drop --standalone and put `rankbind run` before the agent, or start it once",
    "hidden-launcher": "put `rankbind run` in front of the container's command, or pass "
    "--launcher none",
}
_TELLING_MODULES = ("oneccl_bindings_for_pytorch", "transformer_engine", "megatron")
# An agent gives each worker a new value of at least one of these.
_WORKERS_OWN = ("LOCAL_RANK", "RANK", "WORLD_SIZE", "TORCHELASTIC_ERROR_FILE", "LOCAL_SIZE")


def observe(
    claim: Claim, command: Command, options: Options, ask_pmix: Ask | None = None, root: str = ""
) -> Observation:
    """Tests pass as `root` a folder that stands for /."""
    mode = _mode(claim, command, options)
    binder = claim.binder
    seen = Observation(
        mode=mode,
        job=claim.job(),
        host=claim.hostname,
        environ=claim.environ,
        command=command,
        stale=inherited.stale(os.environ),
        under_agent=claim.under_agent,
        mask_launcher=binder.launcher,
        by_hand=binder.row.by_hand or binder.role == "alone",
        tasks=None if binder is claim else binder.local_world_size,
        per_node=_per_node(claim, options, mode),
        mask=procfs.affinity(0),
        memory_policy=memory.current(),
        user_set_threads=_user_set_threads(claim.environ),
        modules=[name for name in _TELLING_MODULES if name in sys.modules],
        arguments=command.words or sys.argv,
        run_id=_workers_run_id(claim) if claim.under_agent else "",
        doubts=[Finding(code, evidence, _DOUBT_FIXES[code]) for code, evidence in claim.doubts],
    )
    if mode != ALONE or options.memory or len(seen.mask) > (_granted_cpus(claim) or len(seen.mask)):
        seen = _with_machine(seen, options, root)
    if seen.machine:
        may_ask = options.bind == "auto" and claim.channel.startswith("pmix")
        seat = _seat(claim, seen.machine, seen.view, ask_pmix if may_ask else None)
        seen = seen._replace(seat=seat)
    if claim.role == ALONE and mode != NODE and command.words:
        seen = seen._replace(may_spawn=_sees_several_devices(seen, options, root))
    if mode in (NODE, AGENT):
        return seen._replace(ranks=planning.ranks_to_start(seen, options))
    if seen.machine and seen.seat and (claim.under_agent or options.meet == "off"):
        assumed = _assumed_seats(claim, seen.machine, seen.seat, options.devices_per_rank)
        return seen._replace(assumed_seats=assumed)
    return seen


def _mode(claim: Claim, command: Command, options: Options) -> str:
    if not command.agent and options.per_node is None:
        return NODE if claim.role == "alone" and options.has_rendezvous else claim.role
    if claim.role == "rank" and claim.under_agent:
        raise RankbindError(
            f"{claim.launcher} has already started this rank ({claim.cite('local_rank')}), "
            "but the command would start ranks again: two agents of one job on one host",
            "drop --per-node, or the outer agent",
        )
    if claim.role == RANK and (claim.local_world_size or 1) > 1 and options.meet != "off":
        raise two_agents(
            f"{claim.cite('local_world_size')} puts several copies on {claim.hostname}"
        )
    return AGENT if command.agent else NODE


def _per_node(claim: Claim, options: Options, mode: str) -> int | str | None:
    if options.per_node or mode not in (NODE, AGENT):
        return options.per_node
    return planning.DEVICES_OR_ONE if claim.per_node == "auto" else claim.per_node


def _sees_several_devices(seen: Observation, options: Options, root: str) -> bool:
    """Where the devices cannot be counted, the answer is yes: the job then runs as without us."""
    if options.device == "cpu" or sys.platform != "linux":
        return False
    if any("," in seen.environ.get(name, "").strip(",") for name in vendors.MASKS):
        return True
    try:
        machine = seen.machine or sysfs.read(root)
        view = visible.view(machine, seen.environ, None, live=True, isolating=True)
    except RankbindError:
        return True
    if machine.driverless and not any(name in seen.environ for name in vendors.MASKS):
        from ..machine.other_accelerators import unlocated

        return bool(unlocated(machine)) or "/dev/dxg" in machine.driverless  # the latter is WSL's
    return len(view.devices) > 1


def _with_machine(seen: Observation, options: Options, root: str) -> Observation:
    if sys.platform != "linux" or not hasattr(os, "sched_setaffinity"):
        return seen
    try:
        machine = sysfs.read(root)
    except RankbindError as error:
        evidence = f"cannot read this machine's topology: {error.message}"
        trouble = planning.trouble(evidence, "make /sys readable", seen.host, options)
        return seen._replace(troubles=[trouble])
    view = visible.view(
        machine, seen.environ, options.device, live=True, isolating=isolates(options)
    )
    if options.device_numa:
        from ..machine import device_numa

        machine, view = device_numa.apply(
            machine, view, options.device_numa, seen.environ, wanted=options.device
        )
    return seen._replace(machine=machine, view=view)


def _user_set_threads(environ: Mapping[str, str]) -> bool:
    if environ.get("OMP_NUM_THREADS") == "1" and "TORCHELASTIC_RUN_ID" in environ:
        # torchrun sets 1 if the user has set nothing, which torchrun's own environment shows.
        agent = _agent_pid(environ)
        words = procfs.command(agent)[:6]
        is_torchrun = any("torchrun" in word or "torch.distributed" in word for word in words)
        return not is_torchrun or "OMP_NUM_THREADS" in (procfs.environ(agent) or environ)
    return bool(environ.get("OMP_NUM_THREADS"))


def _workers_run_id(claim: Claim) -> str:
    """A run id from what an agent's workers have in common, since they hold no roll call."""
    if known := inherited.run_id(os.environ):
        return known
    name = claim.job_id if claim.job_id not in ("", "none") else ""
    if claim.outer and claim.outer.job_id:
        name = claim.outer.job_id
    elif claim.num_nodes == 1 and not claim.row.self_started:
        agent = _agent_pid(claim.environ)
        name = f"{claim.hostname}-{agent}-{procfs.start_time(agent)}"
    return "".join(char if char.isascii() and char.isalnum() else "-" for char in name[-100:])


def _seat(claim: Claim, machine: Machine, view: View, ask_pmix: Ask | None) -> Seat:
    """The CPUs and devices that the launcher left to this rank."""
    mask = affinity.inherited() & machine.cpus or machine.allowed_cpus
    # In a cgroup namespace the cpuset's files can be missing or wrong, but the CPUs of our own mask
    # are certainly allowed.
    seat = Seat(mask, machine.allowed_cpus | mask, view.devices, claim.intent)
    seat = seat._replace(granted_cpus=_granted_cpus(claim), task_cpus=claim.task_cpus)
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


def _granted_cpus(claim: Claim) -> int | None:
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


def _agent_pid(environ: Mapping[str, str]) -> int:
    """The process that started this worker: the nearest ancestor that is not the same worker."""
    for ancestor in procfs.ancestors(os.getpid()):
        theirs = procfs.environ(ancestor) or {}
        if any(name in environ and theirs.get(name) != environ[name] for name in _WORKERS_OWN):
            return ancestor
    return 0


def _assumed_seats(claim: Claim, machine: Machine, seat: Seat, per_rank: int | None) -> list[Seat]:
    """Without a roll call: all of the node's seats if we can infer them, or else only our own."""
    ranks, position = claim.local_world_size, claim.local_rank
    starter = _agent_pid(claim.environ) if claim.under_agent else claim.daemon_pid
    if position is None:
        only = seat.devices if len(seat.devices) == 1 else ()
        return [seat._replace(intent="asked", devices=only)]
    if ranks is None or (seat.intent != "default" and not _all_have_mask(claim, seat, starter)):
        own = assign([seat] * (ranks or max(position + 1, len(seat.devices))), per_rank)[position]
        return [seat._replace(intent="asked", devices=own)]
    return [seat] if _has_private_devices(claim, machine, seat, starter) else [seat] * ranks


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
