"""This host's addresses and interfaces, and what names resolve to."""

from __future__ import annotations

import _socket
import sys

from ..base.errors import RankbindError
from ..base.hints import Callable, Iterator
from ..base.hostlist import is_loopback
from .sockets import Socket, family_of

_GET_ADDRESSES, _NEW_ADDRESS, _REQUEST_ALL = 22, 20, 0x301  # rtnetlink(7)
_ADDRESS, _LOCAL, _LABEL = 1, 2, 3


def resolve(name: str) -> list[str]:
    """The name's addresses; empty if it has none, or none yet."""
    try:  # bytes, because text would load the IDNA codec
        found = _socket.getaddrinfo(name.encode(), None, 0, _socket.SOCK_STREAM)
    except (OSError, ValueError):
        return []
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


def interfaces() -> dict[str, str]:
    """Address to interface name, IPv4 first, without loopback and link-local addresses."""
    try:
        return {
            address: name
            for address, name in _all_addresses()
            if name != "lo"
            and not is_loopback(address)
            and not address.startswith(("fe80", "169.254."))
        }
    except OSError:
        return {}


def _all_addresses() -> Iterator[tuple[str, str]]:
    """Each with its interface. From netlink, as the usual ioctl gives only an interface's first."""
    if sys.platform != "linux":
        return
    header = ((24, 4), (_GET_ADDRESSES, 2), (_REQUEST_ALL, 2))
    request = b"".join(value.to_bytes(size, sys.byteorder) for value, size in header)
    with Socket(_socket.AF_NETLINK, _socket.SOCK_RAW) as kernel:
        kernel.settimeout(5)
        kernel.send(request.ljust(24, b"\0"))
        while True:
            for kind, message in _parts(kernel.recv(1 << 16), length_bytes=4, header_bytes=16):
                if kind != _NEW_ADDRESS:
                    return
                family, index = message[0], int.from_bytes(message[4:8], sys.byteorder)
                if family in (_socket.AF_INET, _socket.AF_INET6):
                    facts = dict(_parts(message[8:], length_bytes=2, header_bytes=4))
                    label = facts.get(_LABEL, b"").rstrip(b"\0").decode(errors="replace")
                    address = _socket.inet_ntop(family, facts.get(_LOCAL) or facts[_ADDRESS])
                    yield address, label or _socket.if_indextoname(index)


def _parts(data: bytes, length_bytes: int, header_bytes: int) -> Iterator[tuple[int, bytes]]:
    """Messages and their attributes alike: a length, a type, a body, and padding to four bytes."""
    while (length := int.from_bytes(data[:length_bytes], sys.byteorder)) >= header_bytes:
        kind = int.from_bytes(data[length_bytes : length_bytes + 2], sys.byteorder)
        yield kind, data[header_bytes:length]
        data = data[length + -length % 4 :]


def address_on(interface: str) -> str:
    known = interfaces()
    for address, name in known.items():
        if name == interface:
            return address
    raise RankbindError(
        f"{_socket.gethostname()} has no address on the interface {interface!r}; "
        f"it has addresses on {', '.join(sorted(set(known.values()))) or 'none'}",
        "correct --interface or RANKBIND_INTERFACE",
    )


def is_own(name: str) -> bool:
    return is_loopback(name) or bool(_local_end(name, Socket.bind, 0))


def _local_end(name: str, attach: Callable[[Socket, tuple[str, int]], None], port: int) -> str:
    """The address of a UDP socket after `bind` or `connect` to a name; empty if that fails.

    Connecting only asks the routing table. Nothing is sent.
    """
    for address in resolve(name):
        try:
            with Socket(family_of(address), _socket.SOCK_DGRAM) as probe:
                attach(probe, (address, port))
                return str(probe.getsockname()[0])
        except OSError:
            continue
    return ""


def gloo_interface(own_address: str, master_addr: str) -> str | None:
    """The value for GLOO_SOCKET_IFNAME, if gloo would pick a wrong one from this host's name."""
    named = resolve(_socket.gethostname())[:1]
    usable = bool(named) and not is_loopback(named[0])
    if usable and own_address in ("", named[0]):
        return None
    known = interfaces()
    if own_address:
        chosen = known.get(own_address)
        return None if usable and chosen == known.get(named[0]) else chosen
    if len(set(known.values())) == 1:
        return None if is_loopback(master_addr) else next(iter(known.values()))
    return known.get(_local_end(master_addr, Socket.connect, 9))
