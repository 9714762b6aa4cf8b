"""Holding the roll call: wait for every member, then tell each its part."""

from __future__ import annotations

from ..base import hostlist
from ..base.cpulist import format_list
from ..base.errors import RankbindError
from ..base.records import TYPE_CHECKING
from ..base.text import clip
from . import layout, ports, wire
from .connections import Caller, Switchboard
from .layout import Layout, Member
from .patience import ADVICE, Patience

if TYPE_CHECKING:
    import socket
    from collections.abc import Sequence

_LINGER = 5.0  # after a failure, to tell those who are still on their way


class RollCall:
    def __init__(
        self,
        listener: socket.socket,
        token: str,
        me: Member,
        noun: str = "rank",
        expected_hosts: Sequence[str] = (),
        hint: str = "",
    ) -> None:
        self.listener = listener
        self.port: int = listener.getsockname()[1]
        self.me = me
        self.noun = noun
        self.expected_hosts = expected_hosts
        self.hint = hint  # a likely cause of missing members, if the caller knows one
        self.members = {me.number: me}
        self.nodes: list[list[Member]] = []
        self._callers: dict[int, Caller] = {}
        self._turned_away: list[Caller] = []
        self._board = Switchboard(listener, token, me.size)

    def gather(self, patience: Patience, doomed: RankbindError | None = None) -> None:
        """Return when all are here. On any failure, all who came are told the same."""
        try:
            if doomed:
                raise doomed
            self._wait_for_all(patience)
            self.nodes = layout.group_by_node(self.in_order())
        except RankbindError as error:
            self.dismiss(error, patience)
            raise

    def _wait_for_all(self, patience: Patience) -> None:
        if self._board.capacity < self.me.size + 16:
            raise RankbindError(
                f"the roll call of {self.me.size} {self.noun}s needs as many open files on "
                f"{self.me.host}, where the hard limit is {self._board.capacity}",
                "raise `ulimit -Hn`, or start one process per node with --per-node",
            )
        while len(self.members) < self.me.size:
            if not patience.left:
                raise RankbindError(
                    f"gave up after {patience.waited:.0f} s waiting for {self._missing()}", ADVICE
                )
            for caller, joined in self._board.events(min(patience.left, 1.0)):
                self._note(caller, joined)
                patience.shorten(caller.patience if joined else patience.left)
            patience.report(self._missing)

    def _note(self, caller: Caller, joined: bool) -> None:
        member, me, noun = caller.member, self.me, self.noun
        assert member
        who = f"{noun} {member.number} on {member.host}"
        if not joined:
            raise RankbindError(
                f"{who} died or was cut off while the job waited for {self._missing()}",
                "look at its output and at the network",
            )
        if member.size != me.size:
            problem = (
                f"the {noun}s disagree on the job's size: {who} says {member.size}, "
                f"{noun} {me.number} on {me.host} says {me.size}"
            )
            fix = "give all the same " + ("--nnodes" if noun == "node" else "WORLD_SIZE")
        elif member.number in self.members:
            other = self.members[member.number].host
            problem = (
                f"duplicate {noun} {member.number}: one is on {other}, another on {member.host}"
            )
            fix = f"number the {noun}s apart, and give each job its own MASTER_PORT"
        else:
            self.members[member.number] = member
            self._callers[member.number] = caller
            return
        self._turned_away.append(caller)
        raise RankbindError(problem, fix)

    def _missing(self) -> str:
        numbers = [number for number in range(self.me.size) if number not in self.members]
        text = f"{self.noun}{'s' * (len(numbers) != 1)} {clip(format_list(numbers), 400)}"
        text += f" of {self.me.size}"
        present: dict[str, list[Member]] = {}
        for member in self.members.values():
            present.setdefault(member.node, []).append(member)
        hosts = [node[0].host for node in present.values() if len(node) < (node[0].local_size or 0)]
        if self.noun == "node" and len(self.expected_hosts) == self.me.size:
            hosts += [self.expected_hosts[number] for number in numbers]
        else:
            seen = {hostlist.short_name(member.host) for member in self.members.values()}
            hosts += [host for host in self.expected_hosts if hostlist.short_name(host) not in seen]
        if hosts:
            text += f" on {clip(hostlist.fold(hosts), 400)}"
        else:
            text += f"; present: {clip(hostlist.fold(n[0].host for n in present.values()), 200)}"
        return f"{text} ({self.hint})" if self.hint else text

    def in_order(self) -> list[Member]:
        return [self.members[number] for number in range(self.me.size)]

    def dismiss(self, error: RankbindError, patience: Patience) -> None:
        last_words = wire.refusal(error)
        for caller in (*self._callers.values(), *self._turned_away):
            self._board.hang_up(caller, last_words)
        told = {*self.members, *(c.member.number for c in self._turned_away if c.member)}
        patience.shorten(_LINGER)
        while len(told) < self.me.size and patience.left:
            for caller, _ in self._board.events(patience.left):
                told.add(caller.member.number if caller.member else 0)
                self._board.hang_up(caller, last_words)
        self._board.close()
        self.listener.close()

    def answer(self, master_addr: str) -> tuple[Layout, socket.socket | None]:
        """Our own layout, and the hold on the port. `master_addr` may be empty."""
        self._board.close()
        hold = ports.reserve(self.listener)  # before any rank can start its framework
        layouts = layout.lay_out(self.in_order(), self.nodes)
        routes = self._routes()
        address = master_addr or self._rank_zero_address(routes)
        port = self.members[0].port or self.port
        for node, own_address in zip(self.nodes, routes, strict=True):
            seats = tuple(member.seat for member in node)
            packed = wire.pack_seats(seats)
            for member in node:
                view = layouts[member.number]._replace(
                    master_addr=address, master_port=port, own_address=own_address, seats=seats
                )
                if member is self.me:
                    mine = view
                else:
                    self._callers[member.number].send_and_close(wire.answer(view, packed))
        return mine, hold

    def _routes(self) -> list[str]:
        """For each node, the address from which it talks to another."""
        away = [node for node in self.nodes if not self._is_here(node)]
        ours = self._callers[away[0][0].number].addresses()[1] if away else ""
        return [
            ours if self._is_here(node) else self._callers[node[0].number].addresses()[0]
            for node in self.nodes
        ]

    def _is_here(self, node: list[Member]) -> bool:
        return any(member is self.me for member in node)

    def _rank_zero_address(self, routes: list[str]) -> str:
        """A name if it has proved to work, otherwise an address that has."""
        zero = self.members[0]
        ways = [node[0].via for node in self.nodes if not self._is_here(node)]
        if not ways:
            return "127.0.0.1"
        names_work = all(way == self.me.name for way in ways)
        if self._is_here(self.nodes[0]):
            return self.me.name if names_work else next(way for way in ways if way != self.me.name)
        return zero.name if names_work and zero.name else routes[0]
