"""The host's side of the sockets: greet whoever calls, and pass on only this job's members."""

from __future__ import annotations

import errno
import resource
import selectors
import socket
import time

from ..base.errors import RankbindError
from ..base.records import TYPE_CHECKING
from . import addresses, wire

if TYPE_CHECKING:
    from collections.abc import Iterator

    from .layout import Member

_SILENCE = 20.0  # seconds that a caller may take over its one line
_SPARE_FILES = 256  # for callers who have proved nothing yet, and for the process itself
_MAX_UNPROVEN_BYTES = 1 << 24
# No probe is sent while data is unacknowledged; then only the last of these ends the wait.
_TCP_TIMERS = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 3, "TCP_KEEPCNT": 5, "TCP_USER_TIMEOUT": 20_000}


def keep_alive(sock: socket.socket) -> None:
    """Notice within 20 s a peer whose host died or was cut off without a word."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    for name, value in _TCP_TIMERS.items():
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


class Caller:
    __slots__ = ("called_at", "heard", "member", "nonce", "patience", "sock")

    def __init__(self, sock: socket.socket) -> None:
        self.sock = sock
        self.nonce = wire.random_word()
        self.called_at = time.monotonic()
        self.heard = b""
        self.member: Member | None = None
        self.patience = 0.0

    def addresses(self) -> tuple[str, str]:
        """Its address, and ours as it sees us."""
        try:
            theirs, ours = self.sock.getpeername()[0], self.sock.getsockname()[0]
        except OSError:
            return "", ""
        return addresses.plain(theirs), addresses.plain(ours)

    def send_and_close(self, data: bytes) -> None:
        try:
            self.sock.settimeout(10)  # only an answer larger than the socket's buffer waits
            self.sock.sendall(data)
        except OSError:
            pass  # it is gone, and its launcher will tell
        self.sock.close()


class Switchboard:
    def __init__(self, listener: socket.socket, token: str, size: int) -> None:
        self.listener = listener
        self.token = token
        self.unproven: dict[Caller, None] = {}  # oldest first
        self._unproven_bytes = 0
        self._limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.capacity = self._raise_file_limit(size + _SPARE_FILES)
        self._selector = selectors.DefaultSelector()
        listener.setblocking(False)
        self._selector.register(listener, selectors.EVENT_READ)

    def _raise_file_limit(self, wanted: int) -> int:
        soft, hard = self._limits
        if soft == resource.RLIM_INFINITY or soft >= wanted:
            return wanted
        wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        except (OSError, ValueError):
            return soft
        return wanted

    def events(self, timeout: float) -> Iterator[tuple[Caller, bool]]:
        """Members that have just joined (True) or hung up (False)."""
        for key, _ in self._selector.select(timeout):
            caller = key.data
            if caller is None:
                self._accept()
            elif caller.member:
                self._selector.unregister(caller.sock)
                yield caller, False
            elif caller in self.unproven and self._listen_to(caller):
                yield caller, True
        overdue = time.monotonic() - _SILENCE
        while self.unproven and (oldest := next(iter(self.unproven))).called_at < overdue:
            self._drop(oldest)

    def _accept(self) -> None:
        for _ in range(64):
            try:
                sock, _address = self.listener.accept()
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE) and self.unproven:
                    self._drop(next(iter(self.unproven)))  # a real member calls again
                return
            caller = Caller(sock)
            self.unproven[caller] = None
            self._selector.register(sock, selectors.EVENT_READ, caller)
            try:
                sock.setblocking(False)
                keep_alive(sock)
                sock.send(wire.greeting(self.token, caller.nonce))
            except OSError:
                self._drop(caller)

    def _listen_to(self, caller: Caller) -> bool:
        try:
            data = caller.sock.recv(wire.MAX_HELLO)
            caller.heard += data
            self._unproven_bytes += len(data)
            if not data or len(caller.heard) > wire.MAX_HELLO:
                raise RankbindError("no message within the limit")
            if not data.endswith(b"\n"):
                if self._unproven_bytes > _MAX_UNPROVEN_BYTES:
                    raise RankbindError("too much unfinished talk")
                return False
            member, caller.patience = wire.read_hello(caller.heard[:-1], self.token, caller.nonce)
            caller.sock.send(wire.ACCEPTED)
        except BlockingIOError:
            return False
        except (OSError, RankbindError):
            self._drop(caller)
            return False
        self._forget(caller)
        caller.member = member
        return True

    def _forget(self, caller: Caller) -> None:
        del self.unproven[caller]
        self._unproven_bytes -= len(caller.heard)
        caller.heard = b""

    def _drop(self, caller: Caller) -> None:
        self._forget(caller)
        self.hang_up(caller, b"")

    def hang_up(self, caller: Caller, last_words: bytes) -> None:
        if caller.sock in self._selector.get_map():
            self._selector.unregister(caller.sock)
        caller.send_and_close(last_words)

    def close(self) -> None:
        """Members' sockets stay open for their answers."""
        for caller in self.unproven:
            caller.sock.close()
        self._selector.close()
        resource.setrlimit(resource.RLIMIT_NOFILE, self._limits)
