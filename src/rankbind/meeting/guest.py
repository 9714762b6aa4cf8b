"""Attending the roll call: find this job's listener among strangers, and hear the answer."""

from __future__ import annotations

import errno
import os
import selectors
import socket
import time

from ..base.errors import RankbindError
from ..base.hostlist import is_loopback
from ..base.records import TYPE_CHECKING, Record
from . import addresses, wire
from .connections import keep_alive
from .patience import ADVICE, Patience

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .layout import Layout, Member

_HEAD_START = 0.05  # a silent port delays the next by this much, and is still listened to
_RETRY_SILENT = 10.0
_RETRY_STRANGER = 1.0
_GRACE = 3.0  # past our deadline, for the host's list of the missing to arrive


class Venue(Record):
    """Where the roll call should be."""

    who: str  # its host, for messages: "rank 0"
    names: Sequence[str]  # of that host, best first
    ports: Sequence[int]
    token: str
    spare_ports: Sequence[int] = ()  # where it explains itself if a stranger has the user's port


class _Call:
    def __init__(self, name: str, address: str, port: int) -> None:
        self.name = name
        self.target = (address, port)
        self.sock = socket.socket(addresses.family_of(address))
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

    def __init__(self, venue: Venue, patience: Patience) -> None:
        self.venue = venue
        self.patience = patience
        self.selector = selectors.DefaultSelector()
        self.calls: dict[tuple[str, int], _Call] = {}
        self.strangers: dict[tuple[str, int], float] = {}
        self.trouble = ""

    def run(self) -> _Call:
        try:
            while not (found := self._sweep() or self._listen(self.patience.pause)):
                if not self.patience.left:
                    waited = f"gave up after {self.patience.waited:.0f} s"
                    raise RankbindError(f"{waited} waiting for {self._awaited()}", ADVICE)
                self.patience.report(self._awaited)
            return found
        finally:
            for call in self.calls.values():
                call.sock.close()
            self.selector.close()

    def _awaited(self) -> str:
        venue = self.venue
        where = f"{venue.who} at {venue.names[0]}, port {venue.ports[0]}"
        if self._port_is_taken():
            return f"{where}: another program or job answers there"
        return (
            f"{where}: {self.trouble or 'no answer, as if a firewall or a partition were between'}"
        )

    def _port_is_taken(self) -> bool:
        return bool(self.strangers) or any(call.is_connected() for call in self.calls.values())

    def _sweep(self) -> _Call | None:
        venue = self.venue
        ports = [*venue.ports, *(venue.spare_ports if self._port_is_taken() else ())]
        self.trouble = ""
        for name in venue.names:
            resolved = addresses.resolve(name)
            if not resolved:
                self.trouble = self.trouble or f"the name {name} does not resolve"
            elif is_loopback(resolved[0]) and not is_loopback(name):
                self.trouble = self.trouble or f"nobody listens; {name} resolves to {resolved[0]}"
            for port in ports:
                for address in resolved:
                    if self._dial(name, address, port) and (found := self._listen(_HEAD_START)):
                        return found
        return None

    def _dial(self, name: str, address: str, port: int) -> bool:
        target, now = (address, port), time.monotonic()
        if target in self.calls and now - self.calls[target].started > _RETRY_SILENT:
            self._release(self.calls[target]).close()
        if target in self.calls or now < self.strangers.get(target, 0):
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
            self.trouble = self.trouble or os.strerror(status).lower()
            call.sock.close()
            return False
        self.calls[target] = call
        self.selector.register(call.sock, selectors.EVENT_READ, call)
        return True

    def _listen(self, seconds: float) -> _Call | None:
        for key, _ in self.selector.select(seconds):
            call: _Call = key.data
            try:
                data = call.sock.recv(wire.MAX_GREETING)
            except OSError as error:
                self.trouble = self.trouble or (error.strerror or "").lower()
                self._release(call).close()
                continue
            call.heard += data
            if data and b"\n" not in data and len(call.heard) < wire.MAX_GREETING:
                continue
            self._release(call)
            call.nonce = wire.nonce_of(call.heard, self.venue.token) or ""
            if call.nonce:
                return call
            call.sock.close()
            self.strangers[call.target] = time.monotonic() + _RETRY_STRANGER
        return None

    def _release(self, call: _Call) -> socket.socket:
        self.selector.unregister(call.sock)
        return self.calls.pop(call.target).sock


def attend(venue: Venue, me: Member, patience: Patience) -> Layout:
    while True:
        call = _Search(venue, patience).run()
        heard = b""
        with call.sock as sock:
            try:
                keep_alive(sock)
                sock.settimeout(patience.left + _GRACE)
                sock.sendall(
                    wire.hello(venue.token, call.nonce, me._replace(via=call.name), patience.left)
                )
                while heard.count(b"\n") < 2 and len(heard) < wire.MAX_ANSWER:
                    sock.settimeout(patience.left + _GRACE)
                    if not (data := sock.recv(1 << 20)):
                        break
                    heard += data
                cause = "it ended"
            except OSError as error:
                cause = "it ended" if error.errno == errno.ECONNRESET else "it no longer answers"
        if heard.startswith(wire.ACCEPTED) and heard.count(b"\n") == 2:
            return wire.read_answer(heard[len(wire.ACCEPTED) : -1])
        if heard or not patience.left:
            raise RankbindError(
                f"lost {venue.who} at {call.name}, which held the roll call: {cause}",
                "look at its output and at the network",
            )
        time.sleep(patience.pause)  # turned away before we were counted: call again
