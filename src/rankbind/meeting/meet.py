"""The meeting from start to end: find the roll call, then hold it or attend it."""

from __future__ import annotations

import os
import time

from ..base import hostlist, procfs
from ..base.errors import RankbindError
from ..base.records import TYPE_CHECKING, Record
from ..base.text import clip, whole_number
from ..launchers.claim import Claim, two_agents
from . import addresses, ports, wire
from .channel import MAX_CARD, Channel
from .layout import Layout, Member
from .patience import ADVICE, Patience

if TYPE_CHECKING:
    import socket
    from collections.abc import Sequence

    from ..base.options import Options
    from .guest import Venue


class Outcome(Record):
    layout: Layout
    hold: socket.socket | None  # keeps the port for the framework while it is open
    token: str
    members: Sequence[Member] = ()  # known to the roll call's host only


class Meeting:
    def __init__(self, claim: Claim, options: Options, in_program: bool = False) -> None:
        self.claim = claim
        self.options = options
        self.in_program = in_program  # `init()`, which cannot stay behind as a parent
        self.channel: Channel | None = None
        self.noun = "node" if claim.role == "node" else "rank"
        self.one_host = claim.num_nodes == 1

    def open_channel(self) -> Channel:
        if self.channel is None:
            self.channel = self._connect(self.claim.channel)
        return self.channel

    def _connect(self, kind: str) -> Channel:
        from .mpi import Mpi, initialised_world

        world = initialised_world() if self.in_program else None
        if world is not None and world.Get_size() == (self.claim.world_size or world.Get_size()):
            self.claim.fill("world_size", world.Get_size(), "MPI")
            return Mpi()
        if not kind.startswith("pmix"):
            from .pmi import Pmi

            return Pmi(self.claim.environ.get("PMI_FD", ""), by_name=kind == "pmi-names").start()
        if "ds21" in os.environ.get("PMIX_GDS_MODULE", ""):
            # Open MPI 4's shared-memory store takes one client per rank; this one takes two.
            os.environ.setdefault("PMIX_MCA_gds", "hash")
        if self.in_program:
            from .pmix_helper import PmixHelper

            return PmixHelper(carries_cards=kind == "pmix-names")
        from .pmix import Pmix

        return Pmix(carries_cards=kind == "pmix-names")

    def learn_world_size(self) -> None:
        """PALS in PMIx mode keeps it out of the environment."""
        claim = self.claim
        if claim.role == "rank" and claim.world_size is None:
            try:
                size = whole_number(self.open_channel().job_fact("pmix.job.size") or "")
                claim.fill("world_size", size or None, "PMIx")
                reason = "it does not know"
            except RankbindError as error:
                reason = error.message
            if claim.world_size is None:
                raise RankbindError(
                    f"{claim.cite('rank')} has no world size beside it, nor from PMIx: {reason}",
                    "export PMI_SIZE",
                )
            claim.check()
            claim.deduce()
            self.one_host = claim.num_nodes == 1

    def _must_ask(self) -> bool:
        claim = self.claim
        if self.one_host or not claim.channel:
            return False
        if not claim.master_addr:
            return True
        if claim.channel != "pmi-names":
            return False
        from .pmi import is_usable

        # Hydra has no job id to tell two jobs apart, and stops a job only if it has spoken PMI.
        wanted = "RANKBIND_LAUNCHED" in claim.environ or not (claim.job_id or claim.master_port)
        return wanted and is_usable(claim.environ["PMI_FD"])

    def _derived_token(self) -> str:
        claim = self.claim
        job_id = claim.job_id
        if claim.role == "alone":
            job_id = wire.random_word()
        elif not job_id and self.one_host and claim.channel.startswith("pmi"):
            from .pmi import daemon_of

            daemon = claim.daemon_pid or daemon_of(claim.environ.get("PMI_FD", ""))
            job_id = f"{daemon}.{procfs.start_time(daemon)}"
        elif not job_id and claim.allocation:
            job_id = claim.allocation.job_id
        return wire.digest(job_id, claim.secret, self.options.token, str(claim.master_port or ""))

    def _member(self, seat: str, ranks: int) -> Member:
        claim = self.claim
        name = claim.own_name or claim.hostname
        if claim.role == "node":
            number, size, node = claim.node_rank, claim.num_nodes, f"node {claim.node_rank}"
        else:
            number, size = claim.rank, claim.world_size
            node = "here" if self.one_host else claim.node_key or claim.hostname
        assert number is not None and size
        me = Member(number, size, name, node, seat, ranks, claim.local_rank, claim.local_world_size)
        return me._replace(name=self._own_name())

    def _own_name(self) -> str:
        claim, options = self.claim, self.options
        if self.one_host:
            return "127.0.0.1"
        if options.interface:
            return addresses.address_on(options.interface)
        if claim.role == "node" and claim.node_rank == 0 and claim.master_addr:
            return claim.master_addr
        name = hostlist.with_suffix(claim.own_name or claim.hostname, options.host_suffix)
        usable = hostlist.is_host_name(name) and not hostlist.is_loopback(name)
        return name if usable else next(iter(addresses.interfaces()), "")

    def _where(self) -> list[str]:
        """The names of the roll call's host that all members can derive."""
        claim = self.claim
        suffix = self.options.host_suffix
        if self.one_host:
            return ["127.0.0.1"]
        if claim.meeting_hosts:
            first, *spares = claim.meeting_hosts
            if claim.own_name == first:
                return ["127.0.0.1"]
            first = hostlist.with_suffix(first, suffix)
            return [first] if addresses.resolve(first) else [first, *spares]
        if claim.master_addr:
            return [claim.master_addr]
        if self.channel and (host := self.channel.job_fact("pmix.hname")):
            return [hostlist.with_suffix(host, suffix)]
        if claim.allocation:
            return [hostlist.with_suffix(next(iter(claim.allocation.slots())), suffix)]
        raise RankbindError(
            f"MASTER_ADDR is not set, and {claim.launcher} does not say where {self.noun} 0 runs",
            "set MASTER_ADDR or pass --master-addr",
        )

    def hold(self, seat: str, ranks: int = 1, one_per_node: bool = False) -> Outcome:
        """Meet as a member that stands for `ranks` ranks."""
        me = self._member(seat, ranks)
        listens = (
            me.number == 0 if self.claim.listens is None or self.one_host else self.claim.listens
        )
        speaks = listens or self.claim.local_rank in (0, None) or me.number == 1
        patience = Patience(self.options.timeout, speaks)
        by_card = self._must_ask() and self.open_channel().carries_cards
        if me.size == ranks == 1 and self.claim.master_port:  # nobody to meet
            place = (self.claim.master_addr or "", self.claim.master_port, "", me.host, (seat,))
            return Outcome(Layout(0, 1, 0, 0, 1, True, True, *place), None, "", [me])
        if listens:
            return self._host(me, patience, by_card, one_per_node)
        return self._attend(me, patience, by_card)

    def _ports(self, token: str) -> list[int]:
        return ports.sequence(token, self.options.port_range)

    def _host(self, me: Member, patience: Patience, by_card: bool, one_per_node: bool) -> Outcome:
        from .host import RollCall

        claim = self.claim
        token = wire.random_word() if by_card else self._derived_token()
        if not by_card and claim.launcher in ("manual", "azure-ml"):
            self._where()  # the others could not find us either
        listener, doomed = self._listen(token)
        call = RollCall(listener, token, me, self.noun, claim.hosts, self._hint())
        channel = self.channel if by_card and self.channel else Channel()
        channel.post(self._card(call.port, token, me) if by_card else "", patience)
        try:
            call.gather(patience, doomed)
        finally:
            channel.withdraw()
        crowded = next((node for node in call.nodes if len(node) > 1), None)
        if one_per_node and crowded:
            error = two_agents(f"{len(crowded)} copies of this command run on {crowded[0].host}")
            call.dismiss(error, patience)
            raise error
        if claim.address_is_users:
            address = claim.master_addr or ""
        else:
            address = call.members[0].name if self.options.interface else ""
        layout, hold = call.answer(address)
        if hold and me.number:
            hold.close()
        return Outcome(layout, None if me.number else hold, token, call.in_order())

    def _listen(self, token: str) -> tuple[socket.socket, RankbindError | None]:
        claim = self.claim
        # Older Kubeflow operators tell the master pod, and only it, "localhost".
        told_local = (
            claim.master_addr in ("127.0.0.1", "localhost") and claim.launcher != "kubeflow"
        )
        loopback = self.one_host or told_local
        doomed = None
        if claim.master_port:
            try:
                return ports.listen([claim.master_port], loopback), None
            except RankbindError as error:
                doomed = RankbindError(
                    f"{claim.cite('master_port')}: {error.message}",
                    "choose another port, or unset it and rankbind will find a free one",
                )
        return ports.listen(self._ports(token), loopback), doomed

    def _hint(self) -> str:
        claim = self.claim
        address = claim.master_addr or ""
        if self.one_host or not claim.address_is_users:
            return ""
        if hostlist.is_loopback(address):
            return f"other hosts cannot reach {claim.cite('master_addr')}"
        if not addresses.is_own(address):
            return f"{claim.cite('master_addr')} is not an address of this host, {claim.hostname}"
        return ""

    def _card(self, port: int, token: str, me: Member) -> str:
        """Names may not resolve elsewhere, so the card has addresses too."""
        card = f"{port},{token}"
        if self.claim.master_addr:
            names = [self.claim.master_addr]
        else:
            names = [me.name, *([] if self.options.interface else addresses.interfaces())]
        for name in dict.fromkeys(filter(None, names)):
            if len(card) + len(name) < MAX_CARD:
                card += f",{name}"
        return card

    def _attend(self, me: Member, patience: Patience, by_card: bool) -> Outcome:
        from .guest import Venue, attend

        if by_card:
            venue = self._read_card(patience)
        else:
            token, port = self._derived_token(), self.claim.master_port
            usual = self._ports(token)
            first = self.claim.meeting_hosts[:1]
            zero_is_there = not first or (self.claim.master_addr or "").startswith(first[0])
            who = f"{self.noun} 0" if zero_is_there or self.one_host else "local rank 0"
            venue = Venue(
                who, self._where(), [port] if port else usual, token, usual if port else ()
            )
        hold = None
        if me.number == 0 and not self.claim.master_port:
            listener = ports.listen(self._ports(venue.token), loopback=False)
            me = me._replace(port=listener.getsockname()[1])
            hold = ports.reserve(listener)
        return Outcome(attend(venue, me, patience), hold, venue.token)

    def _read_card(self, patience: Patience) -> Venue:
        from .guest import Venue

        awaited = "rank 0 to give its address to the launcher"
        while (card := self.open_channel().read(patience)) is None:
            if not patience.left:
                raise RankbindError(
                    f"gave up after {patience.waited:.0f} s waiting for {awaited}", ADVICE
                )
            patience.report(lambda: awaited)
            time.sleep(patience.pause)
        port, token, *names = [*card.split(","), ""]
        if not whole_number(port) or not names[:-1]:
            raise RankbindError(f"rank 0 gave no usable address: {clip(port)!r}", "set MASTER_ADDR")
        return Venue("rank 0", names[:-1], [int(port)], token)
