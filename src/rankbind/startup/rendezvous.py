"""The second step: find from a launcher's claim where the roll call is, and hold or attend it."""

from __future__ import annotations

import time

from ..base import files, hostlist, procfs
from ..base.errors import OWN_FAILURE, RankbindError
from ..base.hints import TYPE_CHECKING, Callable
from ..base.options import Options
from ..base.text import clip, say, whole_number
from ..launchers.claim import Claim
from ..launchers.overrides import replaces_torchrun
from ..meeting import addresses, ports, wire
from ..meeting.channel import MAX_CONTACT, Channel
from ..meeting.deadline import Deadline
from ..meeting.link import Link
from ..meeting.model import Endpoint, Member
from ..meeting.outcome import Meeting
from . import planning, review
from .model import Observation

if TYPE_CHECKING:
    from ..meeting.server import Server

_MAX_SPARE_NAMES = 16


def hold(
    claim: Claim, seen: Observation, options: Options, connect: Callable[[], Channel]
) -> Meeting:
    """`connect` gives the launcher's channel, and opens it if need be."""
    claim.require_address()
    me = _member(claim, options, seen)._replace(ranks=seen.ranks)
    if me.size > 1 and seen.command.words:
        machine = _machine_id() if seen.command.agent else ""
        me = me._replace(note=review.note_of(claim, seen.command, machine))
    if me.size == 1 and claim.master_port:
        return _by_itself(claim, me, options)
    channel = _channel(claim, connect)
    serves = me.number == 0 if claim.listens is None or claim.num_nodes == 1 else claim.listens
    deadline = Deadline(options.timeout, serves or claim.local_rank in (0, None) or me.number == 1)
    if channel.carries_contact and not serves:
        endpoint = _read_contact(channel, deadline)
        return _attend(endpoint, me._replace(insists=True), deadline, options)
    # If members were numbered by hand, the server looks up its own address too, so that a missing
    # one fails on every member.
    needs_names = not serves or claim.row.by_hand
    names = _names_of_server(claim, options, channel) if needs_names else []
    endpoint = _derived(claim, options, names or [claim.master_addr or ""])
    if channel.carries_contact:
        endpoint = endpoint._replace(token=wire.random_word())
    if me.number is None:
        # Whichever node gets the port serves, so all must try the same one.
        endpoint = endpoint._replace(ports=endpoint.ports[:1], server="the first node")
    server = _open_server(endpoint, me) if serves else _race(endpoint, me)
    if server is None:
        return _attend(endpoint, me, deadline, options)
    if channel.carries_contact:
        channel.post(_contact(claim, options, me, server.port, endpoint.token), deadline)
    suspicion = review.suspicion(claim, endpoint) if me.size > 1 else None
    try:
        nodes = server.gather(
            deadline, lambda met: review.check_nodes(met, seen, options), suspicion
        )
    except RankbindError as error:
        if suspicion and suspicion.is_certain and server.is_alone and claim.channel == "pmi-names":
            _abort_hydra(connect, error)
        raise
    finally:
        if channel.carries_contact:
            channel.withdraw()
    return server.answer(nodes, options.needs_link)


def _abort_hydra(connect: Callable[[], Channel], error: RankbindError) -> None:
    """Hydra would let the other ranks wait, so end the whole job. This ends us too."""
    try:
        channel = connect()
    except RankbindError:
        return  # the other ranks will end at their timeout
    say(f"error: {error}")
    channel.abort(OWN_FAILURE)


def beside_agent(claim: Claim, seen: Observation, options: Options) -> Meeting:
    """A roll call among an agent's workers, which need one only for --watch and the like.

    It uses other ports than MASTER_PORT, which the agent holds.
    """
    from ..meeting.meet import meet

    claim.need("RANK")
    restarts = claim.environ.get("TORCHELASTIC_RESTART_COUNT", "")
    token = wire.digest(claim.job_id, restarts, options.token, f"beside {claim.master_port}")
    names = _names_of_server(claim, options, Channel())
    usual = ports.sequence(token, options.port_range)
    endpoint = Endpoint(names, usual, token, loopback=claim.num_nodes == 1)
    me = _member(claim, options, seen)._replace(port=0)
    if claim.node_rank is not None:
        me = me._replace(node=f"node {claim.node_rank}")
    return meet(endpoint, me, Deadline(options.timeout, not claim.local_rank), options.needs_link)


def _by_itself(claim: Claim, me: Member, options: Options) -> Meeting:
    """A job of one member with the user's port. We do not listen, as the port may be in use."""
    from ..meeting.layout import lay_out

    address = claim.master_addr or ""
    if not addresses.is_own(address):
        address = "127.0.0.1"
    [layout] = lay_out([[me._replace(number=0)]])
    layout = layout._replace(master_addr=address, master_port=me.port, run_id=wire.new_run_id())
    return Meeting(me, layout, "", [me], link=Link(True, {}, [me]) if options.needs_link else None)


def _channel(claim: Claim, connect: Callable[[], Channel]) -> Channel:
    try:
        return connect() if _needs_contact(claim) else Channel()
    except RankbindError:
        if claim.allocation and claim.job_id and claim.channel.startswith("pmix"):
            return Channel()  # as in an image without libpmix: search the allocation's hosts
        raise


def _open_server(endpoint: Endpoint, me: Member) -> Server:
    from ..meeting.server import Server

    return Server(endpoint, me, lambda member: not review.first_difference(me, member))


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

    return attend(endpoint, me, deadline, options.needs_link)


def _machine_id() -> str:
    """Tells two hosts of one name apart."""
    boot = files.read("/proc/sys/kernel/random/boot_id") or ""
    return wire.digest(boot, files.link("/proc/self/ns/net"))[:12]


def _member(claim: Claim, options: Options, seen: Observation) -> Member:
    if claim.role == "node":
        number, size, node = claim.node_rank, claim.num_nodes, f"node {claim.node_rank}"
    else:
        number, size = claim.rank, claim.world_size
        node = "here" if claim.num_nodes == 1 else claim.node_key
    assert size
    return Member(
        number=number,
        size=size,
        host=claim.own_name or claim.hostname,
        node=node or f"{claim.hostname} {_machine_id()}",
        payload=planning.payload_of(seen.seat),
        local_rank=claim.local_rank,
        local_size=claim.local_world_size,
        name=_own_name(claim, options),
        port=claim.master_port or 0,
    )


def _own_name(claim: Claim, options: Options) -> str:
    if claim.num_nodes == 1:
        return "127.0.0.1"
    if options.interface:
        return addresses.address_on(options.interface)
    if claim.role == "node" and claim.node_rank == 0 and claim.master_addr:
        return claim.master_addr
    name = hostlist.with_suffix(claim.own_name or claim.hostname, options.host_suffix)
    usable = hostlist.is_host_name(name) and not hostlist.is_loopback(name)
    return name if usable else next(iter(addresses.interfaces()), "")


def _job_id(claim: Claim) -> str:
    """An id that all members share. Empty if only their address and port connect them."""
    if claim.job_id:
        return claim.job_id
    if claim.role == "alone":
        return wire.random_word()
    if claim.num_nodes == 1 and claim.channel.startswith("pmi"):
        from ..meeting.pmi import daemon_of

        daemon = claim.daemon_pid or daemon_of(claim.environ.get("PMI_FD", ""))
        return f"{daemon}.{procfs.start_time(daemon)}" if daemon else ""  # 0 in a PID namespace
    # Members that were numbered by hand may come from several allocations, or from none.
    return claim.allocation.job_id if claim.allocation and not claim.row.by_hand else ""


def _needs_contact(claim: Claim) -> bool:
    """Whether rank 0 must tell the others where it is, through the launcher's channel."""
    if not claim.channel or claim.world_size == 1:
        return False
    if claim.num_nodes != 1 and not claim.master_addr:
        return True
    if claim.channel != "pmi-names":
        return False
    from ..meeting.pmi import is_usable

    # Hydra may set no variable that tells two jobs apart. It also ends a failed job only if its
    # ranks have used PMI.
    launched = "RANKBIND_LAUNCHED" in claim.environ and claim.num_nodes != 1
    wanted = launched or not (claim.master_port or _job_id(claim))
    return wanted and is_usable(claim.environ.get("PMI_FD", ""))


def _derived(claim: Claim, options: Options, names: list[str]) -> Endpoint:
    """The endpoint that every member can work out by itself, without talking to the others."""
    port, known_job = claim.master_port, _job_id(claim)
    # If the job has an id, the port is left out of the token. Members with different ports can then
    # still meet, and be told so.
    apart = "" if known_job and not claim.row.by_hand else str(port or "")
    token = wire.digest(known_job, claim.secret, options.token + options.rdzv_id, apart)
    usual = ports.sequence(token, options.port_range)
    first = claim.meeting_hosts[:1]
    zero_serves = (
        not first or claim.num_nodes == 1 or (claim.master_addr or "").startswith(first[0])
    )
    # Under torchrun, and from older Kubeflow operators, node 0 alone may be told "localhost".
    may_be_remote = claim.row.says_localhost or options.rdzv_endpoint or replaces_torchrun(options)
    told_local = claim.master_addr in ("127.0.0.1", "localhost") and not may_be_remote
    return Endpoint(
        names=names,
        ports=[port] if port else usual,
        token=token,
        noun=claim.noun,
        server=f"{claim.noun} 0" if zero_serves else "local rank 0",
        loopback=claim.num_nodes == 1 or told_local,
        by_interface=bool(options.interface),
        chosen_address=(claim.master_addr or "") if claim.address_is_users else "",
        chosen_port=claim.cite("master_port") if port else "",
        spare_names=_spare_names(claim, options, names),
        spare_ports=usual if port else (),
        hosts=claim.hosts,
    )


def _names_of_server(claim: Claim, options: Options, channel: Channel) -> list[str]:
    suffix = options.host_suffix
    if claim.num_nodes == 1:
        return ["127.0.0.1"]
    if claim.meeting_hosts:
        first, *spares = claim.meeting_hosts
        if claim.own_name == first:
            return ["127.0.0.1"]
        first = hostlist.with_suffix(first, suffix)
        return [first] if addresses.resolve(first) else [first, *spares]
    if claim.master_addr:
        return [claim.master_addr]
    if host := channel.job_fact("pmix.hname"):
        return [hostlist.with_suffix(host, suffix)]
    if claim.allocation:
        return [hostlist.with_suffix(next(iter(claim.allocation.slots())), suffix)]
    raise RankbindError(
        f"MASTER_ADDR is not set, and {claim.launcher} does not say where {claim.noun} 0 runs",
        "set MASTER_ADDR or pass --master-addr",
    )


def _spare_names(claim: Claim, options: Options, names: list[str]) -> list[str]:
    """The hosts on which rank 0 may be, if the user's address or our guess is wrong."""
    is_guess = claim.address_is_users or not (claim.master_addr or claim.meeting_hosts)
    if claim.num_nodes == 1 or not is_guess or claim.row.by_hand or claim.under_agent:
        return []
    try:
        hosts = claim.hosts or list(claim.allocation.slots() if claim.allocation else ())
    except RankbindError:
        return []  # a container may hide the allocation's host file
    spares = (hostlist.with_suffix(host, options.host_suffix) for host in hosts[:_MAX_SPARE_NAMES])
    return [name for name in spares if name not in names]


def _contact(claim: Claim, options: Options, me: Member, port: int, token: str) -> str:
    """The text that rank 0 publishes: its port, the token, and its names and addresses."""
    names = [me.name]
    if claim.num_nodes != 1 and not options.interface:
        names += addresses.interfaces()
    if claim.num_nodes != 1 and claim.master_addr:
        names.insert(0, claim.master_addr)
    text = f"{port},{token}"
    for name in dict.fromkeys(filter(None, names)):
        if len(text) + len(name) < MAX_CONTACT:
            text += f",{name}"
    return text


def _read_contact(channel: Channel, deadline: Deadline) -> Endpoint:
    while (text := channel.read(deadline)) is None:
        deadline.check(lambda: "rank 0 to give its address to the launcher")
        time.sleep(deadline.pause())
    port, token, *names = [*text.split(","), ""]
    if not whole_number(port) or not names[:-1]:
        raise RankbindError(f"rank 0 gave no usable address: {clip(port)!r}", "set MASTER_ADDR")
    return Endpoint(names[:-1], [int(port)], token)
