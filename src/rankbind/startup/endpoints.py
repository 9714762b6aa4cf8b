"""Where the roll call is held, and who this process is there, according to the launcher."""

from __future__ import annotations

import time

from ..base import files, hostlist, procfs
from ..base.errors import RankbindError
from ..base.records import TYPE_CHECKING
from ..base.text import clip, whole_number
from ..launchers.overrides import replaces_torchrun
from ..meeting import addresses, ports, wire
from ..meeting.channel import MAX_CONTACT
from ..meeting.model import Endpoint, Member

if TYPE_CHECKING:
    from ..base.options import Options
    from ..launchers.claim import Claim
    from ..meeting.channel import Channel
    from ..meeting.deadline import Deadline

_MAX_SPARE_NAMES = 16


def machine_id() -> str:
    """Tells two hosts of one name apart."""
    boot = files.read("/proc/sys/kernel/random/boot_id") or ""
    return wire.digest(boot, files.link("/proc/self/ns/net"))[:12]


def member(claim: Claim, options: Options) -> Member:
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
        node=node or f"{claim.hostname} {machine_id()}",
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


def job_id(claim: Claim) -> str:
    """An id that all members of the job share.

    Empty if only their address and port connect them.
    """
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


def needs_contact(claim: Claim) -> bool:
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
    wanted = launched or not (claim.master_port or job_id(claim))
    return wanted and is_usable(claim.environ.get("PMI_FD", ""))


def derived(claim: Claim, options: Options, names: list[str]) -> Endpoint:
    """The endpoint that every member can work out by itself, without talking to the others."""
    port, known_job = claim.master_port, job_id(claim)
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


def names_of_server(claim: Claim, options: Options, channel: Channel | None) -> list[str]:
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
    if channel and (host := channel.job_fact("pmix.hname")):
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


def contact(claim: Claim, options: Options, me: Member, port: int, token: str) -> str:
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


def read_contact(channel: Channel, deadline: Deadline) -> Endpoint:
    awaited = "rank 0 to give its address to the launcher"
    while (text := channel.read(deadline)) is None:
        if not deadline.left:
            raise deadline.missed(awaited)
        deadline.report(lambda: awaited)
        time.sleep(deadline.pause())
    port, token, *names = [*text.split(","), ""]
    if not whole_number(port) or not names[:-1]:
        raise RankbindError(f"rank 0 gave no usable address: {clip(port)!r}", "set MASTER_ADDR")
    return Endpoint(names[:-1], [int(port)], token)
