"""The roll call's connections, left open so that the members can talk while the job runs."""

from __future__ import annotations

import _socket

from ..base import codec
from ..base.errors import RankbindError
from ..base.hints import Record, Sequence, T
from .model import Member
from .sockets import Socket
from .wire import MAX_ANSWER

_SEND_TIMEOUT = 10.0  # only a message larger than the socket's buffer waits
_LAST_RECEIVED = 52  # where `struct tcp_info` has the milliseconds since the last data and ACK


class Connection:
    """Carries records. One that is closed, cut off or garbled raises RankbindError."""

    def __init__(self, sock: Socket) -> None:
        self._sock = sock
        self._heard = b""

    def fileno(self) -> int:
        return self._sock.fileno()

    def send(self, record: object) -> None:
        try:
            self._sock.settimeout(_SEND_TIMEOUT)
            self._sock.sendall(f"{codec.encode(record)}\n".encode())
        except OSError as error:
            raise RankbindError(f"the connection failed: {error.strerror or error}") from None

    def receive(self, kind: type[T]) -> list[T]:
        """The records that have arrived whole. It never waits."""
        try:
            self._sock.setblocking(False)
            data = self._sock.recv(1 << 16)
        except BlockingIOError:
            return []
        except OSError as error:
            raise RankbindError(f"the connection failed: {error.strerror}") from None
        if not data or len(self._heard) > MAX_ANSWER:
            raise RankbindError("the connection was closed")
        *lines, self._heard = (self._heard + data).split(b"\n")
        return [codec.decode(kind, line) for line in lines]

    def outlast_outages(self) -> None:
        """Give a silent peer ten minutes to come back, instead of the roll call's 20 s."""
        self._sock.set_timers(TCP_KEEPINTVL=5, TCP_KEEPCNT=120, TCP_USER_TIMEOUT=0)

    def silence(self) -> float:
        """Seconds since the peer's kernel was heard, which answers even for a stopped process."""
        try:
            facts = self._sock.getsockopt(_socket.IPPROTO_TCP, _socket.TCP_INFO, _LAST_RECEIVED + 8)
        except (OSError, AttributeError):
            return 0.0  # this system does not say
        return min(memoryview(facts[_LAST_RECEIVED:]).cast("I"), default=0) / 1000

    def close(self) -> None:
        self._sock.close()


class Link(Record):
    serves: bool  # the server is usually, but not always, rank 0's member
    peers: dict[int, Connection]  # by member number; a client has only the server, under 0
    members: Sequence[Member] = ()  # known to the server only
