"""This host's addresses and interfaces, and what names resolve to."""

from __future__ import annotations

import socket
import sys

from ..base import files
from ..base.errors import RankbindError
from ..base.hostlist import is_loopback

_SIOCGIFADDR = 0x8915


def resolve(name: str) -> list[str]:
    """The name's addresses; empty if it has none, or none yet."""
    try:  # bytes, because text would load the IDNA codec
        found = socket.getaddrinfo(name.encode(), None, type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        return []
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


def plain(address: str) -> str:
    """A dual-stack socket reports IPv4 peers as ::ffff:a.b.c.d."""
    return address.removeprefix("::ffff:") if "." in address else address


def interfaces() -> dict[str, str]:
    """Address to interface name, IPv4 first, without loopback and link-local addresses."""
    if sys.platform != "linux":
        return {}
    import fcntl

    found = {}
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            try:
                reply = fcntl.ioctl(probe, _SIOCGIFADDR, name.encode().ljust(40, b"\0"))
            except OSError:
                continue
            found[socket.inet_ntoa(reply[20:24])] = name
    for line in (files.read("/proc/net/if_inet6") or "").splitlines():
        digits, *_, name = line.split()
        found[socket.inet_ntop(socket.AF_INET6, bytes.fromhex(digits))] = name
    return {
        address: name
        for address, name in found.items()
        if not is_loopback(address) and not address.startswith(("fe80", "169.254."))
    }


def address_on(interface: str) -> str:
    known = interfaces()
    for address, name in known.items():
        if name == interface:
            return address
    raise RankbindError(
        f"{socket.gethostname()} has no address on the interface {interface!r}; "
        f"it has addresses on {', '.join(sorted(set(known.values()))) or 'none'}",
        "correct --interface or RANKBIND_INTERFACE",
    )


def is_own(name: str) -> bool:
    for address in resolve(name):
        try:
            with socket.socket(family_of(address), socket.SOCK_DGRAM) as probe:
                probe.bind((address, 0))
        except OSError:
            continue
        return True
    return False


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def gloo_interface(own_address: str, master_addr: str) -> str | None:
    """The interface that gloo must be told, if this host's name would lead it astray."""
    named = resolve(socket.gethostname())[:1]
    usable = bool(named) and not is_loopback(named[0])
    if usable and own_address in ("", named[0]):
        return None
    known = interfaces()
    if own_address:
        chosen = known.get(own_address)
        return None if usable and chosen == known.get(named[0]) else chosen
    if len(set(known.values())) == 1:
        return None if is_loopback(master_addr) else next(iter(known.values()))
    return known.get(_source_towards(master_addr))


def _source_towards(name: str) -> str:
    for address in resolve(name):
        try:
            with socket.socket(family_of(address), socket.SOCK_DGRAM) as probe:
                probe.connect((address, 9))  # only asks the routing table; nothing is sent
                return str(probe.getsockname()[0])
        except OSError:
            continue
    return ""
