"""Serving the roll call: wait for every member, then tell each its part."""

from __future__ import annotations

from itertools import accumulate

from ..base import files
from ..base.errors import RankbindError
from ..base.hints import Callable
from ..base.hostlist import is_loopback
from . import addresses, layout, ports, wire
from .acceptor import Acceptor, Caller
from .deadline import Deadline
from .link import Connection, Link
from .model import Endpoint, Layout, Member, Suspicion
from .outcome import Meeting

Review = Callable[[list[list[Member]]], None]

_LINGER = 5.0  # seconds after a failure in which late members are still told of it
_SUSPECT_AFTER = 3.0
_HANG_UP_TIME = 2.0


class Server:
    """Listens from its construction on, so that its port can be published."""

    def __init__(
        self, endpoint: Endpoint, me: Member, belongs: Callable[[Member], bool] = lambda _: True
    ) -> None:
        """A member that `belongs` rejects must first look for another server."""
        self._endpoint = endpoint
        self._port_error: RankbindError | None = None  # told to the members once they have come
        self._listeners = self._listen()
        self.port = self._listeners[0].port
        self._me = me
        self._roll = layout.Roll(endpoint, me)
        self._callers: dict[int, Caller] = {}
        self._arrivals: list[Caller] = []  # also those whom the roll has refused
        sockets = [listener.sock for listener in self._listeners if listener.sock]

        def admits(member: Member) -> bool:
            return not self._roll.is_complete and (member.insists or belongs(member))

        self._acceptor = Acceptor(sockets, endpoint.token, me.size, admits)

    def _listen(self) -> list[ports.Reservation]:
        endpoint = self._endpoint
        if not endpoint.chosen_port:
            return [ports.listen(endpoint.ports, endpoint.loopback)]
        listeners = []
        try:
            listeners.append(ports.listen(endpoint.ports, endpoint.loopback, exclusive=False))
        except RankbindError as error:
            self._port_error = RankbindError(
                f"{endpoint.chosen_port}: {error.message}",
                "choose another port, or unset it and rankbind will find a free one",
            )
        try:
            listeners.append(ports.listen(endpoint.spare_ports, endpoint.loopback))
        except RankbindError:
            if self._port_error:
                raise self._port_error from None
        return listeners

    @property
    def is_alone(self) -> bool:
        return not self._callers

    def gather(
        self, deadline: Deadline, review: Review | None = None, suspicion: Suspicion | None = None
    ) -> list[list[Member]]:
        """The nodes, once all are here and `review` has not raised. A failure is told to all."""
        try:
            if self._port_error:
                raise self._port_error
            self._wait_for_all(deadline, suspicion)
            nodes = layout.group_by_node(self._roll.in_order())
            if review:
                review(nodes)
        except RankbindError as error:
            self._dismiss(error, deadline)
            raise
        return nodes

    def _wait_for_all(self, deadline: Deadline, suspicion: Suspicion | None) -> None:
        me, roll = self._me, self._roll
        if self._acceptor.capacity < me.size + 16:
            raise RankbindError(
                f"the roll call of {me.size} {self._endpoint.noun}s needs as many open files on "
                f"{me.host}, where the hard limit is {self._acceptor.capacity}",
                "raise `ulimit -Hn`, or start one process per node with --per-node",
            )

        def awaited() -> str:
            return f"{roll.missing()} ({suspicion.cause})" if suspicion else roll.missing()

        if suspicion and suspicion.is_urgent:
            deadline.report_within(_SUSPECT_AFTER)
        fix = suspicion.fix if suspicion else ""
        while not roll.is_complete:
            is_certain = suspicion.is_certain if suspicion and self.is_alone else None
            if is_certain and is_certain(deadline.waited):
                raise deadline.missed(awaited(), fix)
            deadline.check(awaited, fix)
            for caller, joined in self._acceptor.events(min(deadline.left, 1.0)):
                self._note(caller, joined, deadline)

    def _note(self, caller: Caller, joined: bool, deadline: Deadline) -> None:
        assert caller.hello
        member = caller.hello.member
        if not joined:
            raise RankbindError(
                f"{self._roll.describe(member)} died or was cut off while the job waited for "
                f"{self._roll.missing()}",
                "look at its output and at the network",
            )
        self._arrivals.append(caller)
        self._callers[self._roll.add(member)] = caller
        deadline.shorten(caller.hello.seconds_left)

    def _dismiss(self, error: RankbindError, deadline: Deadline) -> None:
        last_words = wire.refusal(error)
        self._acceptor.admits = lambda _: True
        for caller in self._arrivals:
            self._acceptor.hang_up(caller, last_words)
        told = {self._me.number, *map(_number_of, self._arrivals)}
        deadline.shorten(_LINGER)
        while len(told) < self._me.size and deadline.left:
            try:
                for caller, _ in self._acceptor.events(deadline.left):
                    told.add(_number_of(caller))
                    self._acceptor.hang_up(caller, last_words)
            except wire.OtherVersion:
                continue  # it has been told
        self._acceptor.close()
        files.restore_open_limit()
        for listener in self._listeners:
            listener.release()

    def answer(self, nodes: list[list[Member]], keep_open: bool = False) -> Meeting:
        self._acceptor.close()
        # Stop listening before any rank can start its framework. If rank 0 is elsewhere, it has
        # reserved a port there.
        reservation = None if self._me.number else self._listeners.pop(0).stop_listening()
        for listener in self._listeners:
            listener.release()
        members = self._roll.in_order()
        first_ranks = list(accumulate((member.ranks for member in members), initial=0))
        for node, shared in zip(nodes, self._layouts(members, nodes), strict=True):
            firsts = [first_ranks[member.number or 0] for member in node]
            for local_rank, line in enumerate(wire.answers(shared, firsts)):
                if caller := self._callers.get(node[local_rank].number or 0):
                    caller.send(line)
                else:
                    mine = shared._replace(first_rank=firsts[local_rank], local_rank=local_rank)
        link = None
        if keep_open:
            peers = {number: Connection(caller.sock) for number, caller in self._callers.items()}
            link = Link(True, peers, members)
        else:
            self._hang_up()
        return Meeting(self._me, mine, self._endpoint.token, members, reservation, link)

    def _hang_up(self) -> None:
        """Let the members close first, or TIME_WAIT would hold the user's port for a minute."""
        deadline = Deadline(_HANG_UP_TIME if self._endpoint.chosen_port else 0)
        for caller in self._callers.values():
            with caller.sock as sock:
                try:
                    sock.settimeout(deadline.left)
                    sock.recv(1)
                except OSError:
                    continue
        files.restore_open_limit()

    def _layouts(self, members: list[Member], nodes: list[list[Member]]) -> list[Layout]:
        routes = self._routes(nodes)
        address, port = self._master_address(nodes, routes), members[0].port or self.port
        run_id = wire.new_run_id()
        return [
            node._replace(master_addr=address, master_port=port, run_id=run_id, own_address=route)
            for node, route in zip(layout.lay_out(nodes), routes, strict=True)
        ]

    def _is_here(self, node: list[Member]) -> bool:
        return any(member.number not in self._callers for member in node)

    def _routes(self, nodes: list[list[Member]]) -> list[str]:
        """For each node, the address from which it talks to another."""
        ends = [
            None if self._is_here(node) else self._callers[node[0].number or 0].addresses()
            for node in nodes
        ]
        _, ours = next(filter(None, ends), ("", ""))
        return [end[0] if end else ours for end in ends]

    def _master_address(self, nodes: list[list[Member]], routes: list[str]) -> str:
        """The first that is known to reach rank 0: the user's address, a name, or an IP address."""
        chosen, name = self._endpoint.chosen_address, self._me.name
        ways = [node[0].via for node in nodes if not self._is_here(node)]
        if not ways:
            return chosen if chosen and addresses.is_own(chosen) else "127.0.0.1"
        if not self._is_here(nodes[0]):
            zero = self._roll.members[0]
            names_work = self._endpoint.by_interface or all(way == name for way in ways)
            return zero.name if zero.name and names_work else routes[0]
        if is_loopback(chosen) and not all(map(is_loopback, ways)):
            return next(way for way in ways if not is_loopback(way))
        if chosen and (chosen in ways or addresses.is_own(chosen)):
            return chosen
        if self._endpoint.by_interface:
            return name
        return next((way for way in ways if way != name), name)


def _number_of(caller: Caller) -> int | Caller:
    """Each caller without a number counts as one more member."""
    number = caller.hello.member.number if caller.hello else None
    return caller if number is None else number
