"""The first step: read all that deciding will need, and change nothing."""

from __future__ import annotations

import os
import sys

from ..base import procfs
from ..base.errors import RankbindError
from ..base.records import TYPE_CHECKING
from ..findings.catalogue import Finding
from ..launchers.claim import two_agents
from ..machine import sysfs, vendors, visible
from ..process import inherited, memory
from . import planning, seats
from .model import AGENT, ALONE, NODE, RANK, Command, Observation
from .variables import isolates

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from ..base.options import Options
    from ..launchers.claim import Claim

_DOUBT_FIXES = {
    "stale-variable": "unset it",
    "split-job": "drop --standalone and put `rankbind run` before the agent, or start it once",
    "hidden-launcher": "put `rankbind run` in front of the container's command, or pass "
    "--launcher none",
}
_TELLING_MODULES = ("oneccl_bindings_for_pytorch", "transformer_engine", "megatron")


def observe(
    claim: Claim,
    command: Command,
    options: Options,
    ask_pmix: Callable[[str], str | None] | None = None,
    root: str = "",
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
    if mode != ALONE or options.memory or _holds_more_than_granted(claim, seen):
        seen = _with_machine(seen, claim, options, ask_pmix, root)
    if claim.role == ALONE and mode != NODE and command.words:
        seen = seen._replace(may_spawn=_sees_several_devices(seen, options, root))
    if mode in (NODE, AGENT):
        return seen._replace(ranks=planning.ranks_to_start(seen, options))
    if seen.machine and seen.seat and (claim.under_agent or options.meet == "off"):
        assumed, position = seats.assume(claim, seen.machine, seen.seat, options.devices_per_rank)
        return seen._replace(assumed_seats=assumed, assumed_position=position)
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


def _holds_more_than_granted(claim: Claim, seen: Observation) -> bool:
    return len(seen.mask) > (seats.granted_cpus(claim) or len(seen.mask))


def _with_machine(
    seen: Observation,
    claim: Claim,
    options: Options,
    ask_pmix: Callable[[str], str | None] | None,
    root: str,
) -> Observation:
    if sys.platform != "linux" or not hasattr(os, "sched_setaffinity"):
        return seen
    try:
        machine = sysfs.read(root)
    except RankbindError as error:
        evidence = f"cannot read this machine's topology: {error.message}"
        trouble = planning.trouble(evidence, "make /sys readable", claim.hostname, options)
        return seen._replace(troubles=[trouble])
    view = visible.view(
        machine, claim.environ, options.device, live=True, isolating=isolates(options)
    )
    if options.device_numa:
        from ..machine import device_numa

        machine, view = device_numa.apply(
            machine, view, options.device_numa, claim.environ, wanted=options.device
        )
    may_ask = options.bind == "auto" and claim.channel.startswith("pmix")
    seat = seats.observe(claim, machine, view, ask_pmix if may_ask else None)
    return seen._replace(machine=machine, view=view, seat=seat)


def _user_set_threads(environ: Mapping[str, str]) -> bool:
    if environ.get("OMP_NUM_THREADS") == "1" and "TORCHELASTIC_RUN_ID" in environ:
        # torchrun sets 1 if the user has set nothing. Its own environment shows whether the user
        # did.
        agent = seats.agent_pid(environ)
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
        agent = seats.agent_pid(claim.environ)
        name = f"{claim.hostname}-{agent}-{procfs.start_time(agent)}"
    return "".join(char if char.isascii() and char.isalnum() else "-" for char in name[-100:])
