"""The second step: hold or attend the roll call that a launcher's claim leads to."""

from __future__ import annotations

from ..base import codec
from ..base.errors import OWN_FAILURE, RankbindError
from ..base.hostlist import is_loopback
from ..base.records import TYPE_CHECKING
from ..findings.catalogue import Finding
from ..meeting import addresses, ports, wire
from ..meeting.deadline import Deadline
from ..meeting.model import Endpoint, Layout, Member
from ..meeting.outcome import Meeting
from . import endpoints, planning, review
from .model import AGENT, ALONE, NODE, Observation

if TYPE_CHECKING:
    from ..base.options import Options
    from ..launchers.claim import Claim
    from ..meeting.channel import Channel
    from ..meeting.server import Server
    from .channels import LauncherChannel


def hold(claim: Claim, seen: Observation, options: Options, launcher: LauncherChannel) -> Meeting:
    claim.require_address()
    me = _member(claim, seen, options)
    if me.size == 1 and claim.master_port:
        return _by_itself(claim, me, options)
    channel = _channel(claim, launcher)
    by_contact = channel if channel and channel.carries_contact else None
    serves = me.number == 0 if claim.listens is None or claim.num_nodes == 1 else claim.listens
    deadline = Deadline(options.timeout, serves or claim.local_rank in (0, None) or me.number == 1)
    if by_contact and not serves:
        endpoint = endpoints.read_contact(by_contact, deadline)
        return _attend(endpoint, me._replace(insists=True), deadline, options)
    # If members were numbered by hand, the server looks up its own address too, so that a missing
    # one fails on every member.
    needs_names = not serves or claim.row.by_hand
    names = endpoints.names_of_server(claim, options, channel) if needs_names else []
    endpoint = endpoints.derived(claim, options, names or [claim.master_addr or ""])
    if by_contact:
        endpoint = endpoint._replace(token=wire.random_word())
    if me.number is None:
        # Whichever node gets the port serves, so all must try the same one.
        endpoint = endpoint._replace(ports=endpoint.ports[:1], server="the first node")
    server = _open_server(endpoint, me) if serves else _race(endpoint, me)
    if server is None:
        return _attend(endpoint, me, deadline, options)
    if by_contact:
        by_contact.post(
            endpoints.contact(claim, options, me, server.port, endpoint.token), deadline
        )
    suspicion = review.suspicion(claim, endpoint) if me.size > 1 else None
    try:
        nodes = server.gather(deadline, lambda met: _review(met, seen, options), suspicion)
    except RankbindError as error:
        if suspicion and suspicion.is_certain and server.is_alone:
            launcher.abort_with(error, OWN_FAILURE)
        raise
    finally:
        if by_contact:
            by_contact.withdraw()
    return server.answer(nodes, options.needs_link)


def beside_agent(claim: Claim, seen: Observation, options: Options) -> Meeting:
    """A roll call among an agent's workers, which need one only for --watch and the like.

    It uses other ports than MASTER_PORT, which the agent holds.
    """
    from ..meeting.meet import meet

    claim.need("RANK")
    restarts = claim.environ.get("TORCHELASTIC_RESTART_COUNT", "")
    token = wire.digest(claim.job_id, restarts, options.token, f"beside {claim.master_port}")
    names = endpoints.names_of_server(claim, options, None)
    usual = ports.sequence(token, options.port_range)
    endpoint = Endpoint(names, usual, token, loopback=claim.num_nodes == 1)
    me = endpoints.member(claim, options)._replace(payload=planning.payload_of(seen.seat), port=0)
    if claim.node_rank is not None:
        me = me._replace(node=f"node {claim.node_rank}")
    return meet(endpoint, me, Deadline(options.timeout, not claim.local_rank), options.needs_link)


def _member(claim: Claim, seen: Observation, options: Options) -> Member:
    me = endpoints.member(claim, options)
    me = me._replace(payload=planning.payload_of(seen.seat), ranks=seen.ranks)
    if me.size == 1 or not seen.command.words:
        return me
    agent = seen.command.agent
    stated, machine = (codec.encode(agent.stated), endpoints.machine_id()) if agent else ("", "")
    return me._replace(note=review.note_of(claim, seen.command.words, stated, machine))


def _by_itself(claim: Claim, me: Member, options: Options) -> Meeting:
    """A job of one member with the user's port. We do not listen, as the port may be in use."""
    from ..meeting.link import Link
    from ..meeting.server import new_run_id

    address = claim.master_addr or ""
    layout = Layout(
        first_rank=0,
        world_size=me.ranks,
        local_rank=0,
        node_rank=0,
        num_nodes=1,
        master_addr=address if addresses.is_own(address) else "127.0.0.1",
        master_port=me.port,
        run_id=new_run_id(),
        speaks_for=me.host,
        payloads=(me.payload,),
    )
    return Meeting(me, layout, "", [me], link=Link(True, {}, [me]) if options.needs_link else None)


def _channel(claim: Claim, launcher: LauncherChannel) -> Channel | None:
    if not endpoints.needs_contact(claim):
        return None
    try:
        return launcher.open()
    except RankbindError:
        if claim.allocation and claim.job_id and claim.channel.startswith("pmix"):
            return None  # as in an image without libpmix: search the allocation's hosts instead
        raise


def _open_server(endpoint: Endpoint, me: Member) -> Server:
    from ..meeting.server import Server

    return Server(endpoint, me, lambda member: review.runs_the_same(me, member))


def _race(endpoint: Endpoint, me: Member) -> Server | None:
    """If nodes have no numbers, the first on the endpoint's host to get the port is the server."""
    if me.number is not None or not addresses.is_own(endpoint.names[0]):
        return None
    try:  # fails if the port is taken, presumably by another of the job's nodes
        return _open_server(endpoint._replace(spare_ports=()), me)
    except RankbindError:
        return None


def _attend(endpoint: Endpoint, me: Member, deadline: Deadline, options: Options) -> Meeting:
    from ..meeting.client import attend

    if endpoint.chosen_port:  # there can be no other server
        me = me._replace(insists=True)
    return attend(endpoint, me, deadline, options.needs_link)


def _review(nodes: list[list[Member]], seen: Observation, options: Options) -> None:
    if seen.mode in (NODE, AGENT) and options.meet != "off":
        review.refuse_crowded(nodes)
    if seen.mode == AGENT:
        review.check_agents(nodes)


def learn(
    claim: Claim, seen: Observation, meeting: Meeting, options: Options
) -> tuple[Observation, Meeting]:
    """Add warnings about variables and options that the roll call has shown to be wrong."""
    layout, doubts = meeting.layout, []
    if claim.address_is_users and layout.master_addr != claim.master_addr:
        words = seen.command.words
        if seen.job.role == ALONE and seen.mode != NODE and words and "python" not in words[0]:
            # A shell script may pass the user's MASTER_ADDR to a launcher of its own, so it stays.
            meeting = meeting._replace(layout=layout._replace(master_addr=claim.master_addr or ""))
        elif layout.first_rank == 0 and not is_loopback(claim.master_addr or ""):
            evidence = (
                f"{claim.cite('master_addr')} is not the host of rank 0, {seen.host}, so the job "
                f"meets at {layout.master_addr}"
            )
            doubts.append(Finding("stale-variable", evidence, "unset it, or correct it"))
    if astray := review.agents_address(claim, seen, layout):
        doubts.append(astray)
    if options.node_rank not in (None, layout.node_rank) and layout.local_rank == 0:
        evidence = (
            f"{options.source('node_rank')}={options.node_rank} is ignored, because under "
            f"{claim.launcher} {seen.host} is node {layout.node_rank}"
        )
        doubts.append(Finding("stale-variable", evidence, "drop it"))
    if meeting.members and (mixed := review.different_commands(meeting.members, claim.noun)):
        doubts.append(mixed)
    return seen._replace(own_doubts=doubts), meeting
