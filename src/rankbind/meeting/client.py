"""Attending the roll call: find this job's server, say who we are, and hear the answer.

Other programs and jobs may listen on the same ports. The search must not flood DNS or their host.
"""

from __future__ import annotations

import _socket
import errno
import os
import time

from .. import __version__
from ..base.errors import RankbindError
from ..base.hostlist import is_loopback
from . import addresses, wire
from .deadline import Deadline
from .link import Connection, Link
from .model import Endpoint, Member
from .outcome import Meeting
from .ports import listen
from .sockets import Poller, Socket, family_of

_LOOK_ELSEWHERE = 3.0  # seconds to look for another server with our token, once turned away
_GRACE = 3.0  # seconds past our deadline in which the server may still say who is missing
_HEAD_START = 0.05  # seconds that a port has to greet us before we also call the next one
_RETRY_SILENT = 10.0
_RETRY_STRANGER = 1.0
_RETRY_UNKNOWN_NAME = 5.0
_KEEP_NAME = 60.0  # a pod that is replaced gets a new address
_SPARE_NAMES_AFTER, _SPARE_PORTS_AFTER = 1.0, 3.0
_THOROUGH_EVERY = 3  # the other sweeps try only the likeliest port
_WRONG_ADDRESS = (
    "see that {} starts through rankbind, that MASTER_ADDR is its host, "
    "and that all have the same MASTER_PORT; or raise --timeout"
)


def attend(endpoint: Endpoint, me: Member, deadline: Deadline, keep_open: bool = False) -> Meeting:
    reservation = None
    if me.number == 0 and not me.port:  # the framework meets at rank 0, wherever the server is
        reservation = listen(endpoint.ports, loopback=False).stop_listening()
        me = me._replace(port=reservation.port)
    avoided: dict[int, float] = {}
    while True:
        call = _Search(endpoint, deadline, avoided).run()
        port = call.target[1]
        # If the user has chosen the port, there can be no other server to look for.
        insists = me.insists or bool(endpoint.chosen_port) or port in avoided
        with call.sock:
            if answer := _exchange(call, endpoint, me._replace(insists=insists), deadline):
                layout, link = wire.read_answer(answer), None
                if keep_open:
                    link = Link(False, {0: Connection(Socket(fileno=call.sock.detach()))})
                return Meeting(me, layout, endpoint.token, (), reservation, link)
        looks_elsewhere = min(_LOOK_ELSEWHERE, deadline.left / 2) if port not in avoided else 0
        avoided[port] = time.monotonic() + max(looks_elsewhere, deadline.pause())


def _exchange(call: _Call, endpoint: Endpoint, me: Member, deadline: Deadline) -> bytes:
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
    """Read no further than the line's end, because the rest is for the `Link`."""
    line = b""
    while not line.endswith(b"\n") and len(line) < wire.MAX_ANSWER:
        sock.settimeout(deadline.left + _GRACE)
        if not (waiting := sock.recv(1 << 18, _socket.MSG_PEEK)):
            break
        line += sock.recv(waiting.find(b"\n") + 1 or len(waiting))
    return line


class _Call:
    def __init__(self, name: str, address: str, port: int) -> None:
        self.name = name
        self.target = (address, port)
        self.sock = Socket(family_of(address))
        self.sock.setblocking(False)
        self.started = time.monotonic()
        self.heard = b""
        self.nonce = ""

    def is_connected(self) -> bool:
        try:
            return self.sock.getpeername() is not None
        except OSError:
            return False


class _Search:
    """Calls every candidate in turn, and keeps listening to those that are slow to greet."""

    def __init__(self, endpoint: Endpoint, deadline: Deadline, avoided: dict[int, float]) -> None:
        """`avoided` has ports that are not to be called before the given times."""
        self._avoided = avoided
        self._endpoint = endpoint
        self._deadline = deadline
        self._poller = Poller()
        self._calls: dict[tuple[str, int], _Call] = {}
        self._strangers: dict[tuple[str, int], float] = {}  # the time to try each again
        self._resolved: dict[str, tuple[list[str], float]] = {}  # addresses, and when they expire
        self._sweeps = 0
        self._trouble = ""

    def run(self) -> _Call:
        """A call that the server has greeted."""
        fix = _WRONG_ADDRESS.format(self._endpoint.server) if self._endpoint.chosen_address else ""
        try:
            while not (found := self._sweep() or self._listen_for(self._deadline.pause())):
                self._deadline.check(self._awaited, fix)
            return found
        finally:
            for call in self._calls.values():
                call.sock.close()
            self._poller.close()

    def _awaited(self) -> str:
        endpoint = self._endpoint
        where = f"{endpoint.server} at {endpoint.names[0]}, port {endpoint.ports[0]}"
        if self._port_is_taken():
            return f"{where}: another program or job answers there"
        silence = "no answer, as if a firewall or a partition were between"
        return f"{where}: {self._trouble or silence}"

    def _port_is_taken(self) -> bool:
        ours = self._endpoint.ports
        answering = [target for target, call in self._calls.items() if call.is_connected()]
        return any(port in ours for _, port in (*self._strangers, *answering))

    def _candidates(self) -> tuple[list[str], list[int]]:
        endpoint, waited = self._endpoint, self._deadline.waited
        self._sweeps += 1
        taken = self._port_is_taken()
        names, ports = [*endpoint.names], [*endpoint.ports]
        if self._sweeps % _THOROUGH_EVERY and not taken and not self._avoided:
            return names, ports[:1]
        if waited > _SPARE_NAMES_AFTER:
            names += endpoint.spare_names
        if waited > _SPARE_PORTS_AFTER or taken:
            ports += endpoint.spare_ports
        return names, ports

    def _sweep(self) -> _Call | None:
        names, ports = self._candidates()
        self._trouble = ""
        for name in names:
            resolved = self._resolve(name)
            if not resolved:
                self._note(f"the name {name} does not resolve")
            elif is_loopback(resolved[0]) and not is_loopback(name):
                self._note(f"nobody listens; {name} resolves to {resolved[0]}")
            for port in ports:
                for address in resolved:
                    if self._dial(name, address, port) and (found := self._listen(_HEAD_START)):
                        return found
        return None

    def _note(self, trouble: str) -> None:
        self._trouble = self._trouble or trouble

    def _resolve(self, name: str) -> list[str]:
        known, valid_until = self._resolved.get(name, ([], 0.0))
        if time.monotonic() >= valid_until:
            known = addresses.resolve(name) or known
            kept_for = _KEEP_NAME if known else min(self._deadline.waited / 2, _RETRY_UNKNOWN_NAME)
            self._resolved[name] = known, time.monotonic() + kept_for
        return known

    def _dial(self, name: str, address: str, port: int) -> bool:
        target, now = (address, port), time.monotonic()
        if target in self._calls and now - self._calls[target].started > _RETRY_SILENT:
            self._release(self._calls[target]).close()
        not_before = max(self._strangers.get(target, 0), self._avoided.get(port, 0))
        if target in self._calls or now < not_before:
            return False
        try:
            call = _Call(name, address, port)
        except OSError:
            return False  # no such address family here
        try:
            status = call.sock.connect_ex(target)
            if status in (0, errno.EINPROGRESS) and call.sock.getsockname()[:2] == target:
                status = errno.ECONNREFUSED  # TCP lets a socket call itself
        except OSError as error:
            status = error.errno or errno.EINVAL
        if status not in (0, errno.EINPROGRESS):
            self._note(os.strerror(status).lower())
            call.sock.close()
            return False
        self._calls[target] = call
        self._poller.add(call.sock, call)
        return True

    def _listen_for(self, seconds: float) -> _Call | None:
        """A refusal that arrives meanwhile does not cut the pause short."""
        end = time.monotonic() + seconds
        found = self._listen(seconds)
        while not found and (left := end - time.monotonic()) > 0:
            found = self._listen(left)
        return found

    def _listen(self, seconds: float) -> _Call | None:
        for call in self._poller.ready(seconds):
            try:
                data = call.sock.recv(wire.MAX_GREETING)
            except OSError as error:
                self._note((error.strerror or "").lower())
                self._release(call).close()
                continue
            call.heard += data
            if data and b"\n" not in data and len(call.heard) < wire.MAX_GREETING:
                continue
            self._release(call)
            call.nonce = wire.nonce_of(call.heard, self._endpoint.token) or ""
            if call.nonce:
                greeted: _Call = call
                return greeted
            call.sock.close()
            self._strangers[call.target] = time.monotonic() + _RETRY_STRANGER
        return None

    def _release(self, call: _Call) -> Socket:
        self._poller.discard(call.sock)
        return self._calls.pop(call.target).sock
