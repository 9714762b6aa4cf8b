"""Sockets and waiting for them. The modules `socket` and `selectors` would double our start-up."""

from __future__ import annotations

import _socket
import select

from ..base.hints import Any


class Socket(_socket.socket):
    __slots__ = ()

    def __enter__(self) -> Socket:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def accept(self) -> Socket:
        descriptor, _ = self._accept()  # type: ignore[attr-defined]
        return Socket(self.family, self.type, 0, descriptor)

    def keep_alive(self) -> None:
        """Notice within 20 s a peer whose host died or was cut off without a word."""
        self.setsockopt(_socket.SOL_SOCKET, _socket.SO_KEEPALIVE, True)
        self.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, True)
        # No keep-alive probe is sent while data is unacknowledged. USER_TIMEOUT covers that case.
        self.set_timers(TCP_KEEPIDLE=5, TCP_KEEPINTVL=3, TCP_KEEPCNT=5, TCP_USER_TIMEOUT=20_000)

    def set_timers(self, **timers: int) -> None:
        """Set TCP options by name, and skip those that this system lacks."""
        for name, value in timers.items():
            if hasattr(_socket, name) and self.family != _socket.AF_UNIX:
                self.setsockopt(_socket.IPPROTO_TCP, getattr(_socket, name), value)


def family_of(address: str) -> int:
    return _socket.AF_INET6 if ":" in address else _socket.AF_INET


class Poller:
    """Sockets to read from, each with an owner. With epoll a wait costs the same for any number."""

    def __init__(self) -> None:
        self._poll = select.epoll() if hasattr(select, "epoll") else select.poll()
        self._owners: dict[int, Any] = {}

    def add(self, sock: Socket, owner: object) -> None:
        self._owners[sock.fileno()] = owner
        self._poll.register(sock.fileno(), select.POLLIN)

    def discard(self, sock: Socket) -> None:
        if self._owners.pop(sock.fileno(), None) is not None:
            self._poll.unregister(sock.fileno())

    def ready(self, seconds: float) -> list[Any]:
        timeout = seconds if hasattr(select, "epoll") else seconds * 1000
        return [self._owners[descriptor] for descriptor, _ in self._poll.poll(timeout)]

    def close(self) -> None:
        if hasattr(self._poll, "close"):
            self._poll.close()
