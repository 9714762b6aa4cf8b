"""All that `run` does, inside a running program: for `init()` and the frameworks' adapters."""

from __future__ import annotations

import os
import sys
from contextlib import contextmanager
from importlib import import_module

from .. import flags
from ..base import procfs
from ..base.cpulist import format_list
from ..base.errors import MissingPackage, RankbindError, UsageError
from ..base.hints import Any, Iterator, Sequence
from ..base.options import Options
from ..base.text import closest, say
from ..frameworks import exports
from ..launchers.claim import Claim
from ..machine import sysfs, visible
from ..machine.model import Seen, View
from ..placement import planner
from ..placement.devices import nearest_nics
from ..placement.model import Seat
from ..process import affinity, inherited
from ..process.rank import Placed, Rank
from . import identity, messages, steps
from .apply import apply, export
from .decide import decide
from .model import Command, Spec

_held: list[steps.Prepared] = []  # keeps the port and the launcher's connection open


def read_options(arguments: dict[str, object]) -> Options:
    given = {}
    for keyword, value in arguments.items():
        name = keyword.replace("_", "-")
        if name not in flags.INIT:
            near = closest(name, flags.INIT)
            fix = f"use {near.replace('-', '_')}" if near else "see `rankbind run --help`"
            raise UsageError(f"init() has no option {keyword!r}", fix)
        if isinstance(value, set | frozenset | list | tuple | range) and name == "reserve":
            value = format_list(value)
        if value is not None:
            given[name] = str(value)
    return flags.read(flags.INIT, os.environ, given)


def placement(**arguments: object) -> Placed:
    options = read_options(arguments)
    placed = inherited.earlier_placement(os.environ)
    if placed and placed.me.role != "node":
        return placed
    claim = identity.identify(os.environ, identity.this_host(), options, os.getpid())
    if claim.per_node not in (None, "auto", 1):
        raise RankbindError(
            f"{claim.launcher} asks for {claim.per_node} ranks on this node; init() starts none",
            "start the script with `rankbind run`",
        )
    claim.per_node = None
    return place_here(claim, options)


def _with_identity(placed: Placed) -> Placed:
    """Export the rank that `run` withholds from a lone script that sees several devices."""
    if placed.me.role == "alone" and "RANK" not in os.environ:
        export(placed, {**_earlier_exports(), **exports.identity(placed.me)}, os.environ)
    return placed


def joined_placement() -> Placed:
    """The placement for a framework's adapter, which needs the rank, size and address."""
    placed = _with_identity(placement())
    me = placed.me
    if not placed.joined or None in (me.rank, me.world_size, me.master_addr, me.master_port):
        raise RankbindError(
            "the ranks have not met, so they cannot form a group",
            "drop --meet off, and under an agent leave its MASTER_ADDR and MASTER_PORT set",
        )
    return placed


def _earlier_exports() -> dict[str, str]:
    """A second export must repeat the first, or a later launcher would take it for the user's."""
    names = inherited.stale(os.environ)
    return {name: os.environ[name] for name in names if name != inherited.VARIABLE}


def prepare(claim: Claim, options: Options, command: Command) -> steps.Prepared:
    prepared = steps.prepare(claim, command, options, in_program=True)
    if prepared.channel:
        prepared.channel.outlive()
    _held.append(prepared)
    return prepared


def place_here(claim: Claim, options: Options, chosen: Sequence[int] = ()) -> Placed:
    """If the script has chosen devices, `chosen` has one for each of the node's ranks."""
    prepared = prepare(claim, options, Command())
    seen = prepared.seen
    devices = _named(seen.view, chosen)
    if devices and seen.assumed_seats and list(chosen) != list(range(len(chosen))):
        if len(seen.assumed_seats) != len(chosen):
            devices = [devices[claim.local_rank or 0]]
        pairs = zip(seen.assumed_seats, devices, strict=True)
        seen = seen._replace(assumed_seats=[seat._replace(devices=(own,)) for seat, own in pairs])
        prepared = prepared._replace(seen=seen, decision=decide(seen, prepared.layout, options))
    spec = prepared.decision.specs[0]
    applied = apply(spec, options)
    messages.announce(prepared, spec, applied)
    return applied.placed


def move_to_devices(placed: Placed, chosen: Sequence[int]) -> Placed:
    """Move a rank that is placed already. Each rank plans by itself, and all get the same plan."""
    again, me = placed.replanning, placed.me
    machine = sysfs.read()
    devices = _named(visible.view(machine, os.environ, None, live=True), chosen)
    if again is None or not devices:
        listed = ",".join(map(str, dict.fromkeys(chosen)))
        raise RankbindError(
            f"the script puts rank {me.rank} on device {chosen[me.local_rank or 0]}, but it was "
            f"placed for device {me.device_index}, and cannot be placed again",
            f"remove devices from the script, and choose them with CUDA_VISIBLE_DEVICES={listed}",
        )
    own = devices[me.local_rank or 0]
    cpus = None
    if again.policy:
        seat = Seat(placed.node_cpus, placed.node_cpus)
        seat = seat._replace(granted_cpus=again.granted_cpus, task_cpus=again.least_cpus)
        seats = [seat._replace(devices=(device,)) for device in devices]
        row = planner.plan(machine, seats, Options(policy=again.policy)).rows[me.local_rank or 0]
        cpus, me = row.cpus, me._replace(cpus=tuple(sorted(row.cpus)), numa=row.numa)
        placed = placed._replace(threads=row.threads)
    nics = nearest_nics(machine, [own.device] if own.device else [], me.numa)
    me = me._replace(device_indexes=(own.number,), nics=tuple(nic.name for nic in nics))
    placed = placed._replace(
        me=me, pci=own.device.pci if own.device else "", replanning=again._replace(for_script=True)
    )
    variables = {**_earlier_exports(), **exports.devices(me)}
    applied = apply(Spec(placed, cpus, None, variables, ()), Options())
    for trouble in applied.troubles:
        say(trouble.text())
    return applied.placed


def _named(view: View, numbers: Sequence[int]) -> list[Seen]:
    """The devices with these numbers; empty unless all of them are visible."""
    by_number = {seen.number: seen for seen in view.devices}
    return [by_number[n] for n in numbers] if by_number.keys() >= set(numbers) else []


def need(module: str, package: str, feature: str) -> Any:
    """Import a framework for an adapter, or say which package to install."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        raise MissingPackage.needed_by(feature, package) from None


def init(**options: object) -> Rank:
    """Meet the other ranks, bind this process and export its variables.

    The options are `rankbind run`'s, with underscores: `init(policy="numa", timeout=60)`.
    A rank is placed once, so after `run` or an earlier call this only reports.
    """
    return _with_identity(placement(**options)).me


@contextmanager
def widened() -> Iterator[None]:
    """Use all of the job's CPUs on this node for a while, as for compiling or preprocessing."""
    placed = inherited.earlier_placement(os.environ)
    own = procfs.affinity(0)
    if placed is None or placed.node_cpus <= own:
        yield
        return
    torch = sys.modules.get("torch")
    threads = torch.get_num_threads() if torch else None
    try:
        affinity.bind(placed.node_cpus)
    except RankbindError:
        pass  # the rank has a cpuset of its own, and cannot get more
    if torch:
        torch.set_num_threads(len(procfs.affinity(0)))
    try:
        yield
    finally:
        affinity.bind(own)
        if torch:
            torch.set_num_threads(threads)
