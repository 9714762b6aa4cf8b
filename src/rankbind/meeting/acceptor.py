"""The server's side of the sockets: greet whoever calls, and pass on only this job's members."""

from __future__ import annotations

import errno
import time

from ..base import files
from ..base.errors import RankbindError
from ..base.hints import Callable, Iterator, Sequence
from . import wire
from .model import Member
from .sockets import Poller, Socket

_SILENCE = 20.0  # seconds that a caller may take over its one line
_SPARE_FILES = 256  # for callers who have proved nothing yet, and for the process itself
_MAX_UNPROVEN_BYTES = 1 << 24


def _plain(address: str) -> str:
    """A dual-stack socket reports IPv4 peers as ::ffff:a.b.c.d."""
    return address.removeprefix("::ffff:") if "." in address else address


class Caller:
    def __init__(self, sock: Socket) -> None:
        self.sock = sock
        self.nonce = wire.new_nonce()
        self.called_at = time.monotonic()
        self.hello: wire.Hello | None = None

    def addresses(self) -> tuple[str, str]:
        """The caller's address, and the address of ours that it has called."""
        try:
            return _plain(self.sock.getpeername()[0]), _plain(self.sock.getsockname()[0])
        except OSError:
            return "", ""

    def send(self, data: bytes) -> None:
        try:
            self.sock.settimeout(10)  # only an answer larger than the socket's buffer waits
            self.sock.sendall(data)
        except OSError:
            pass  # the member is gone, and its launcher will report that


class Acceptor:
    def __init__(
        self, listeners: Sequence[Socket], token: str, size: int, admits: Callable[[Member], bool]
    ) -> None:
        self.admits = admits
        self._token = token
        self._unproven: dict[Caller, bytes] = {}  # what each has sent so far; oldest first
        self._unproven_bytes = 0
        self.capacity = files.raise_open_limit(size + _SPARE_FILES)
        self._poller = Poller()
        for listener in listeners:
            listener.setblocking(False)
            self._poller.add(listener, listener)

    def events(self, timeout: float) -> Iterator[tuple[Caller, bool]]:
        """Members that have just joined (True) or hung up (False)."""
        for ready in self._poller.ready(timeout):
            if isinstance(ready, Socket):
                self._accept(ready)
            elif ready.hello:
                self._poller.discard(ready.sock)
                yield ready, False
            elif ready in self._unproven and self._listen_to(ready):
                yield ready, True
        overdue = time.monotonic() - _SILENCE
        while self._unproven and (oldest := next(iter(self._unproven))).called_at < overdue:
            self._drop(oldest)

    def _accept(self, listener: Socket) -> None:
        for _ in range(64):
            try:
                sock = listener.accept()
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE) and self._unproven:
                    self._drop(next(iter(self._unproven)))  # a real member calls again
                return
            caller = Caller(sock)
            self._unproven[caller] = b""
            self._poller.add(sock, caller)
            try:
                sock.setblocking(False)
                sock.send(wire.greeting(self._token, caller.nonce))
            except OSError:
                self._drop(caller)

    def _listen_to(self, caller: Caller) -> bool:
        try:
            data = caller.sock.recv(wire.MAX_HELLO)
            self._unproven[caller] += data
            self._unproven_bytes += len(data)
            if not data or len(self._unproven[caller]) > wire.MAX_HELLO:
                raise RankbindError("no message within the limit")
            if not data.endswith(b"\n"):
                if self._unproven_bytes > _MAX_UNPROVEN_BYTES:
                    raise RankbindError("too much unfinished talk")
                return False
            line = self._unproven[caller][:-1]
            hello = wire.read_hello(line, self._token, caller.nonce, lambda: caller.addresses()[0])
            if not self.admits(hello.member):
                raise RankbindError("probably another job's")
            caller.sock.send(wire.ACCEPTED)
        except BlockingIOError:
            return False
        except wire.OtherVersion:
            self._drop(caller)  # it has read our version in the greeting, and reports that itself
            raise
        except (OSError, RankbindError):
            self._drop(caller)
            return False
        self._unproven_bytes -= len(self._unproven.pop(caller))
        caller.hello = hello
        return True

    def _drop(self, caller: Caller) -> None:
        self._unproven_bytes -= len(self._unproven.pop(caller))
        self.hang_up(caller, b"")

    def hang_up(self, caller: Caller, last_words: bytes) -> None:
        self._poller.discard(caller.sock)
        caller.send(last_words)
        caller.sock.close()

    def close(self) -> None:
        """Members' sockets stay open for their answers."""
        for caller in self._unproven:
            caller.sock.close()
        self._poller.close()
