"""What each member of a `check` does: meet as `run` would, look at its node, and tell rank 0."""

from __future__ import annotations

import os

from ...base import codec
from ...base.cpulist import format_list
from ...base.errors import RankbindError, UsageError
from ...base.hints import Sequence
from ...base.options import Options
from ...base.text import count
from ...findings import rules
from ...findings.catalogue import Finding
from ...findings.observations import Node
from ...launchers.resolve import seems_first
from ...machine import sysfs, vendors, visible
from ...machine.model import Machine, Seen, View
from ...meeting.deadline import Deadline
from ...meeting.meet import meet
from ...meeting.model import Endpoint, Member
from ...meeting.outcome import Meeting
from ...placement.model import Seat
from ...startup import identity, messages, planning, steps, variables, warnings
from ...startup.apply import export
from ...startup.model import AGENT, ALONE, NODE, Command, Spec
from ...startup.steps import Prepared
from . import collective, runtime
from .notes import LAUNCHED, PLACED, NodeNote, Note, Outcome, RankRow, Report, merge

_DEFAULT_TIMEOUT = 60.0
_RUNTIME_TIMEOUT = 30.0  # a driver without persistence mode needs seconds for each GPU
# These keep a node's message within the roll call's limit.
_MAX_ROWS = 64
_MAX_DEVICES = 8


def check(options: Options) -> Report | None:
    """The report, on rank 0. Another rank returns None, or raises what stopped it."""
    if options.source("timeout") == "default":
        options = options._replace(timeout=_DEFAULT_TIMEOUT)
    options = options._replace(meet="auto", watch=False, max_restarts=0, requeue=0, notify="")
    prepared, is_first = None, None
    try:
        claim = identity.identify(os.environ, identity.this_host(), options, os.getpid())
        is_first = not (claim.rank or claim.node_rank)
        prepared = steps.prepare(claim, Command(), options, talks=True)
        return _check(prepared)
    except UsageError:
        raise
    except RankbindError as error:
        if is_first is None:
            is_first = seems_first(os.environ, identity.this_host())
        if not is_first:
            raise
        finding = Finding("cannot-start", error.message, error.fix or "see the message")
        return Report([(finding, [LAUNCHED, PLACED])])
    finally:
        if prepared and prepared.channel:
            prepared.channel.close()


def _check(prepared: Prepared) -> Report | None:
    options, meeting, specs = prepared.options, prepared.meeting, prepared.decision.specs
    assert meeting
    layout, me, host = meeting.layout, specs[0].placed.me, meeting.me.host
    findings = messages.job_findings(prepared, specs[0])
    for spec in specs:
        findings += warnings.about_local_rank(prepared.seen, prepared.decision, spec, options)
    runtime_timeout = min(options.timeout, _RUNTIME_TIMEOUT)
    confirmations = _confirm_devices(prepared, runtime_timeout)
    outcome = collective.all_reduce(prepared) if options.collective else None
    own = [test.finding for test in (*confirmations, outcome) if test]
    longest = options.timeout + runtime_timeout  # the time that another member may need to get here
    longest += collective.time_limit(options) if outcome else 0
    note = Note(
        host=host,
        findings=[*findings, *{f._replace(hosts=(host,)): None for f in own if f}],
        devices=sorted({confirmation.text for confirmation in confirmations}),
        collective=outcome.text if outcome else None,
        node=_describe(prepared) if layout.local_rank == 0 else None,
    )
    notes = _call_rank_zero(meeting, note, longest)
    if not notes:
        return None
    job = {
        "launcher": me.launcher,
        "world_size": layout.world_size,
        "num_nodes": layout.num_nodes,
        "master_addr": me.master_addr,
        "master_port": me.master_port,
    }
    return merge(job, notes)


def _call_rank_zero(first: Meeting, note: Note, timeout: float) -> list[Note]:
    """A second roll call, on the framework's own address and port, to prove that they work."""
    layout = first.layout
    if first.reservation:
        first.reservation.release()
    endpoint = Endpoint(
        names=[layout.master_addr],
        ports=[layout.master_port],
        token=f"{first.token} check",
        loopback=layout.master_addr == "127.0.0.1",
    )
    number = layout.node_rank if first.me.number is None else first.me.number
    me = Member(
        number, first.me.size, first.me.host, str(layout.node_rank), note=codec.encode(note)
    )
    deadline = Deadline(timeout, speaks=layout.local_rank == 0)
    return [codec.decode(Note, member.note) for member in meet(endpoint, me, deadline).members]


def _describe(prepared: Prepared) -> NodeNote:
    seen, decision, plan = prepared.seen, prepared.decision, prepared.decision.plan
    planned = warnings.as_planned(seen, decision, prepared.options)
    if planned is None or plan is None:
        return NodeNote([], list(decision.troubles))
    seats, meeting = decision.seats, prepared.meeting
    if seen.under_agent and meeting and len(meeting.layout.payloads) == len(seats):
        seats = planning.seats_in(meeting.layout)
    as_placed = [*decision.troubles, *warnings.about_node(seen, decision, prepared.options)]
    as_launched = []
    if seen.mode not in (NODE, AGENT):  # with --per-node the ranks exist only under `run`
        as_launched = _without_prefix(planned._replace(variables=seen.environ), seats, as_placed)
    rows = tuple(
        RankRow(
            local_rank=row.local_rank,
            launched_cpus=format_list(seat.mask),
            cpus=format_list(row.cpus),
            numa=format_list(row.numa),
            devices=tuple(_address(entry) or None for entry in row.devices[:_MAX_DEVICES]),
        )
        for row, seat in zip(plan.rows[:_MAX_ROWS], seats, strict=False)
    )
    return NodeNote(as_launched, as_placed, plan.action, rows, _shape(planned.machine))


def _without_prefix(
    planned: Node, seats: Sequence[Seat], as_placed: list[Finding]
) -> list[Finding]:
    ranks = zip(planned.ranks, seats, strict=True)
    launched = planned._replace(
        ranks=tuple(rank._replace(cpus=seat.mask) for rank, seat in ranks),
        has_prefix=False,
        deliberate=False,
        unused_cpus=frozenset(),
    )
    # A finding that remains under `run` keeps the fix that it has there.
    remaining = {(finding.code, finding.evidence): finding for finding in as_placed}
    return [remaining.get((found.code, found.evidence), found) for found in rules.examine(launched)]


def _shape(machine: Machine) -> tuple[str, ...]:
    try:  # `run` leaves out the models where it can plan without them
        devices = sysfs.read(details=True).devices if machine.devices else ()
    except RankbindError:
        devices = machine.devices
    models = sorted({device.model for device in devices} - {""})
    return (
        count(len(machine.cores), "core"),
        count(len(machine.cpus), "CPU"),
        count(len(machine.numa), "NUMA node"),
        count(len(machine.devices), "device"),
        count(sum(nic.kind != "ethernet" for nic in machine.nics), "fabric adapter"),
        f"models: {', '.join(models) or 'none'}",
    )


def _address(entry: Seen) -> str:
    return entry.device.pci if entry.device else ""


def _confirm_devices(prepared: Prepared, timeout: float) -> list[Outcome]:
    """Ask the runtime once for each different set of devices that this process's ranks see."""
    view = _view(prepared)
    vendor = vendors.find(view.vendor)
    if vendor is None or not view.devices:
        return []
    claims = {}
    for spec in prepared.decision.specs:
        environ = dict(os.environ)
        export(spec.placed, spec.variables, environ)
        is_isolated = variables.isolates(prepared.options) and vendor.isolating_renumbers
        if is_isolated and spec.placed.me.device_indexes:
            addresses = _own_addresses(prepared, spec)
        else:
            addresses = {entry.number: _address(entry) for entry in view.devices}
        claims[tuple(map(environ.get, vendor.masks))] = runtime.Expected(addresses, environ)
    return runtime.confirm(vendor, list(claims.values()), timeout)


def _view(prepared: Prepared) -> View:
    """`run` does not look at the devices of a process that is alone."""
    seen = prepared.seen
    if seen.mode != ALONE or seen.view.devices:
        return seen.view
    try:
        machine = sysfs.read()
    except RankbindError:
        return View()
    return visible.view(machine, seen.environ, prepared.options.device, live=True)


def _own_addresses(prepared: Prepared, spec: Spec) -> dict[int, str]:
    plan = prepared.decision.plan
    for row in plan.rows if plan else ():
        if row.local_rank == spec.placed.me.local_rank and len(row.devices) > 1:
            return dict(enumerate(map(_address, row.devices)))
    return {0: spec.placed.pci}
