"""Choosing the job's port, listening on it, and holding it until the framework wants it."""

from __future__ import annotations

import errno
import socket
import sys

from ..base.errors import RankbindError
from ..base.records import TYPE_CHECKING
from . import wire

if TYPE_CHECKING:
    from collections.abc import Sequence

_SEQUENCE_LENGTH = 8


def sequence(token: str, allowed: range) -> list[int]:
    """The ports that this job tries, in order. All its ranks derive the same."""
    start = int(wire.digest(token, "port"), 16)
    return [
        allowed[(start + step) % len(allowed)]
        for step in range(min(_SEQUENCE_LENGTH, len(allowed)))
    ]


def _bound(port: int, loopback: bool, reuse: bool) -> socket.socket:
    if loopback:
        return _bind(socket.AF_INET, "127.0.0.1", port, reuse)
    try:
        return _bind(socket.AF_INET6, "::", port, reuse)
    except OSError as error:
        if error.errno in (errno.EADDRINUSE, errno.EACCES):
            raise
        return _bind(socket.AF_INET, "0.0.0.0", port, reuse)  # a kernel without IPv6


def _bind(family: int, address: str, port: int, reuse: bool) -> socket.socket:
    sock = socket.socket(family)
    try:
        if family == socket.AF_INET6:
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, reuse)
        sock.bind((address, port))
        # Set after the bind: another job's plain bind fails, while the framework's succeeds.
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    except OSError:
        sock.close()
        raise
    return sock


def listen(ports: Sequence[int], loopback: bool) -> socket.socket:
    """Listen on the first free port; failing that, on one that only closed connections hold."""
    reason = ""
    for reuse in (False, True):
        for port in ports:
            sock = None
            try:
                sock = _bound(port, loopback, reuse)
                sock.listen(65535)
                return sock
            except OSError as error:
                reason = error.strerror or str(error)
                if sock:
                    sock.close()
    raise RankbindError(
        f"cannot listen on port {', '.join(map(str, ports))} of {socket.gethostname()}: {reason}",
        "choose other ports with --port-range",
    )


def reserve(listener: socket.socket) -> socket.socket | None:
    """Close the listener, but keep its port from other jobs while the framework loads."""
    address, port = listener.getsockname()[:2]
    family = listener.family
    listener.close()
    if sys.platform != "linux":
        return None  # elsewhere the reservation would lock out the framework too
    try:
        return _bind(family, address, port, reuse=True)
    except OSError:
        return None
