"""Attending the roll call: say who we are, and hear the answer."""

from __future__ import annotations

import _socket
import errno
import time

from .. import __version__
from ..base.errors import RankbindError
from ..base.records import TYPE_CHECKING
from . import ports, wire
from .model import Endpoint, Member
from .outcome import Meeting
from .search import Call, Search

if TYPE_CHECKING:
    from .deadline import Deadline
    from .sockets import Socket

_LOOK_ELSEWHERE = 3.0  # once turned away, for another server with the same token
_GRACE = 3.0  # past our deadline, for the server's list of the missing to arrive


def attend(endpoint: Endpoint, me: Member, deadline: Deadline, keep_open: bool = False) -> Meeting:
    reservation = None
    if me.number == 0 and not me.port:  # the server is elsewhere, but the framework meets here
        reservation = ports.listen(endpoint.ports, loopback=False).into_reservation()
        me = me._replace(port=reservation.port)
    avoided: dict[int, float] = {}
    while True:
        call = Search(endpoint, deadline, avoided).run()
        port = call.target[1]
        caller = me._replace(insists=me.insists or port in avoided)
        try:
            if answer := _exchange(call, endpoint, caller, deadline):
                meeting = Meeting(me, wire.read_answer(answer), endpoint.token, (), reservation)
                break
        except RankbindError:
            call.sock.close()
            raise
        call.sock.close()
        looks_elsewhere = min(_LOOK_ELSEWHERE, deadline.left / 2) if port not in avoided else 0
        avoided[port] = time.monotonic() + max(looks_elsewhere, deadline.pause())
    if not keep_open:
        call.sock.close()
        return meeting
    from .link import Connection, Link

    return meeting._replace(link=Link(False, {0: Connection(call.sock)}))


def _exchange(call: Call, endpoint: Endpoint, me: Member, deadline: Deadline) -> bytes:
    """The answer; empty if we were turned away before we were counted, and may call again."""
    sock, accepted, answer = call.sock, b"", b""
    hello = wire.hello(endpoint.token, call.nonce, me._replace(via=call.name), deadline.left)
    cause = "it ended"
    try:
        sock.keep_alive()
        sock.settimeout(deadline.left + _GRACE)
        sock.sendall(hello)
        if (version := wire.version_in(call.nonce)) != __version__:
            raise wire.OtherVersion(version, f"{call.name}, which holds the roll call")
        accepted = _read_line(sock, deadline)
        answer = _read_line(sock, deadline)
    except OSError as error:
        if error.errno != errno.ECONNRESET:
            cause = "it no longer answers"
    if accepted == wire.ACCEPTED and answer.endswith(b"\n"):
        return answer
    if accepted or not deadline.left:
        raise RankbindError(
            f"lost {endpoint.server} at {call.name}, which held the roll call: {cause}",
            "look at its output and at the network",
        )
    return b""


def _read_line(sock: Socket, deadline: Deadline) -> bytes:
    """Nothing past the line's end, which belongs to whoever keeps the connection."""
    line = b""
    while not line.endswith(b"\n") and len(line) < wire.MAX_ANSWER:
        sock.settimeout(deadline.left + _GRACE)
        if not (waiting := sock.recv(1 << 18, _socket.MSG_PEEK)):
            break
        line += sock.recv(waiting.find(b"\n") + 1 or len(waiting))
    return line
