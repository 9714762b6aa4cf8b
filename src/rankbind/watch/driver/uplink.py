"""A parent's connection to the leader. While it is lost, the parent leads its own ranks."""

from __future__ import annotations

import time

from ...base.errors import RankbindError
from ...base.hints import Callable
from ...meeting.link import Connection
from ..protocol import Phase
from ..protocol.messages import END, HELLO, Order, Status
from ..protocol.state import CLOSED, DOWN, OUTAGE, OWN, Peer, Settings
from ..protocol.step import begin
from ..record import JobRecord
from .leader import Leader
from .loop import GuardedLoop
from .output import Output
from .setup import ParentInfo

_LEADER = 0  # the lost leader's key among the peers of a parent that has taken over


class Uplink:
    def __init__(
        self,
        loop: GuardedLoop,
        info: ParentInfo,
        settings: Settings,
        record: JobRecord,
        output: Output,
        obey: Callable[[Order], None],
    ) -> None:
        link, attempt = info.link, info.step.attempt
        self._loop, self._settings, self._record = loop, settings, record
        self._output, self._obey = output, obey
        self._leader: Leader | None = None
        self._connection: Connection | None = None
        self._hello = Order(HELLO)
        self._status = Status(attempt=attempt)
        self._unanswered_since = time.monotonic()
        if link and not link.serves:
            self._connection = link.peers[0]
            self._connection.outlast_outages()
            loop.add_reader(self._connection.fileno(), self._read)
            return
        connections = link.peers if link else {}
        hosts = {member.number: member.host for member in link.members} if link else {}
        peers = {
            number: Peer(Status(hosts.get(number, ""))) for number in (OWN, *sorted(connections))
        }
        state = begin(settings, peers, record, time.monotonic(), attempt)
        self._leader = Leader(loop, state, connections, output, obey, info.admitted)

    @property
    def end(self) -> str | None:
        """How the job has ended, if this parent is the leader."""
        return self._leader.state.record.end if self._leader else None

    def send(self, status: Status) -> None:
        if not self._status.has_failed:
            self._unanswered_since = time.monotonic()
        self._status = status if status.is_done else status._replace(evidence=None, answers="")
        if self._leader:
            self._leader.hear(status)
        if self._connection:
            try:
                self._connection.send(status)
            except RankbindError:
                self._take_over(CLOSED)

    def _read(self) -> None:
        assert self._connection
        try:
            orders = self._connection.receive(Order)
        except RankbindError:
            self._take_over(CLOSED)
            return
        self._unanswered_since = time.monotonic()
        self.check(awaits_order=False)
        for order in orders if self._connection else ():
            if order.kind == HELLO:
                self._hello = order
            else:
                self._obey(order)
            if order.kind == END and self._status.is_done:
                self._hang_up()  # the leader exits now, which must not count as a lost host

    def check(self, awaits_order: bool) -> None:
        """Called at intervals. `awaits_order`: a rank has failed, and no stop has come."""
        leader, connection = self._leader, self._connection
        if connection is None:
            if leader:
                leader.check_links()
        elif leader and leader.state.phase not in (Phase.RUNNING, Phase.ASKING):
            self._hang_up()  # our ranks are being stopped, so there is no way back
        elif connection.silence() >= OUTAGE:
            self._take_over(DOWN)
        elif leader:
            leader.close()
            self._leader = None
            self._output.say(f"{self._hello.host} is not lost after all: it answers again")
            self.send(self._status)  # the leader may not have heard from us yet
        elif awaits_order and time.monotonic() - self._unanswered_since > OUTAGE:
            self._take_over(CLOSED)  # the leader's host is up, so its process is stopped or stuck

    def _take_over(self, link: str) -> None:
        if link == CLOSED:
            self._hang_up()
        if self._leader:
            return
        hello = self._hello
        left = self._output.stand_in(hello.is_backup, OUTAGE if link == DOWN else 0.0)
        record = left if left and left.job == self._record.job and not left.ended else self._record
        peers = {
            OWN: Peer(Status()),
            _LEADER: Peer(Status(hello.host, ranks=hello.ranks), link),
        }
        settings = self._settings._replace(max_restarts=0, requeues=0)
        state = begin(settings, peers, record, time.monotonic(), self._status.attempt)
        self._leader = Leader(self._loop, state, {}, self._output, self._obey)
        self._leader.hear(self._status)

    def _hang_up(self) -> None:
        if self._connection:
            self._loop.remove_reader(self._connection.fileno())
            self._connection.close()
            self._connection = None

    def close(self) -> None:
        """Unless the job is over, the other parents will report this as a lost connection."""
        self._hang_up()
        if self._leader:
            self._leader.close()
