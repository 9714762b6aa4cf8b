"""Choosing the job's port, listening on it, and keeping it until the framework wants it."""

from __future__ import annotations

import _socket
import errno
import os
import sys

from ..base.errors import RankbindError
from ..base.hints import Record, Sequence
from . import wire
from .sockets import Socket

_SEQUENCE_LENGTH = 8


class Reservation(Record):
    """Keeps other jobs off a port, for as long as any process has its sockets open."""

    port: int
    sock: Socket | None  # bound to the port
    lock: Socket | None  # tells other rankbinds that the port is taken, even while nobody listens

    def stop_listening(self) -> Reservation:
        """Keep the port from other jobs while the framework loads."""
        assert self.sock
        family, address = self.sock.family, self.sock.getsockname()[0]
        self.sock.close()
        try:
            return self._replace(sock=self.lock and _bind(family, address, self.port, True))
        except OSError:
            return self._replace(sock=None)

    def pass_through_exec(self) -> None:
        for sock in filter(None, (self.sock, self.lock)):
            os.set_inheritable(sock.fileno(), True)

    def release(self) -> None:
        for sock in filter(None, (self.sock, self.lock)):
            sock.close()


def sequence(token: str, allowed: range) -> list[int]:
    """The ports that this job tries, in order. All its ranks derive the same."""
    start = int(wire.digest(token, "port"), 16)
    steps = range(min(_SEQUENCE_LENGTH, len(allowed)))
    return [allowed[(start + step) % len(allowed)] for step in steps]


def listen(ports: Sequence[int], loopback: bool, exclusive: bool = True) -> Reservation:
    """Listen on the first free port; failing that, on one that is only in TIME_WAIT.

    A port that the user chose is not `exclusive`: it is the program's to bind as it likes.
    """
    reason = ""
    for reuse in (False, True):
        for port in ports:
            try:
                return _listen_on(port, loopback, reuse, exclusive)
            except OSError as error:
                reason = error.strerror or str(error)
    raise RankbindError(
        f"cannot listen on port {', '.join(map(str, ports))} of {_socket.gethostname()}: {reason}",
        "choose other ports, or more, with --port-range",
    )


def reserve_any(allowed: range) -> Reservation:
    return listen(sequence(wire.random_word(), allowed), loopback=False).stop_listening()


def _listen_on(port: int, loopback: bool, reuse: bool, exclusive: bool) -> Reservation:
    # Only Linux has abstract socket names. Elsewhere a reservation would lock out the framework.
    lock = Socket(_socket.AF_UNIX) if exclusive and sys.platform == "linux" else None
    sock = None
    try:
        if lock:
            lock.bind(f"\0rankbind-port-{port}")
        sock = _bound(port, loopback, reuse)
        sock.keep_alive()  # the connections that it accepts inherit this
        sock.listen(65535)
    except OSError:
        Reservation(port, sock, lock).release()
        raise
    return Reservation(port, sock, lock)


def _bound(port: int, loopback: bool, reuse: bool) -> Socket:
    if loopback:
        return _bind(_socket.AF_INET, "127.0.0.1", port, reuse)
    try:
        return _bind(_socket.AF_INET6, "::", port, reuse)
    except OSError as error:
        if error.errno in (errno.EADDRINUSE, errno.EACCES):
            raise
        return _bind(_socket.AF_INET, "0.0.0.0", port, reuse)  # a kernel without IPv6


def _bind(family: int, address: str, port: int, reuse: bool) -> Socket:
    sock = Socket(family)
    try:
        if family == _socket.AF_INET6:
            sock.setsockopt(_socket.IPPROTO_IPV6, _socket.IPV6_V6ONLY, 0)
        sock.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, reuse)
        sock.bind((address, port))
        # Set after the bind: another job's plain bind fails, while the framework's succeeds.
        sock.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, True)
    except OSError:
        sock.close()
        raise
    return sock
