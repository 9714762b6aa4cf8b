"""`rankbind check`: meet as `run` would, and bring every node's findings to rank 0."""

from __future__ import annotations

import os

from ...base import codec
from ...base.errors import RankbindError, UsageError
from ...base.options import Options
from ...findings.catalogue import Finding
from ...launchers.resolve import seems_first
from ...meeting.deadline import Deadline
from ...meeting.meet import meet
from ...meeting.model import Endpoint, Member
from ...meeting.outcome import Meeting
from ...startup import identity, messages, steps, warnings
from ...startup.model import Command
from ...startup.steps import Prepared
from . import collective, node
from .notes import LAUNCHED, PLACED, Note, Report, merge

_DEFAULT_TIMEOUT = 60.0
_RUNTIME_TIMEOUT = 30.0  # a driver without persistence mode needs seconds for each GPU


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
    confirmations = node.confirm_devices(prepared, runtime_timeout)
    outcome = collective.all_reduce(prepared) if options.collective else None
    own = [test.finding for test in (*confirmations, outcome) if test]
    longest = options.timeout + runtime_timeout  # the time that another member may need to get here
    longest += collective.time_limit(options) if outcome else 0
    note = Note(
        host=host,
        findings=[*findings, *{f._replace(hosts=(host,)): None for f in own if f}],
        devices=sorted({confirmation.text for confirmation in confirmations}),
        collective=outcome.text if outcome else None,
        node=node.describe(prepared) if layout.local_rank == 0 else None,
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
