"""The hosts of a launch: from the options, the allocation, or an MPI's default host file."""

from __future__ import annotations

from collections.abc import Mapping

from ..base import hostlist
from ..base.errors import RankbindError, UsageError
from ..base.options import Options
from ..base.records import Record
from ..launchers import allocations, hostfile
from ..launchers.hostfile import Hosts
from .dialects import DIALECTS


class Site(Record):
    hosts: Hosts
    launcher: str = ""  # the one whose allocation or host file we are in


def choose(options: Options, environ: Mapping[str, str]) -> Site:
    given = _from_options(options)
    for dialect in DIALECTS.values():  # first, as such an instance may run in another's allocation
        if dialect.allocated_hosts and (names := dialect.allocated_hosts(environ)):
            return Site(given or _plain(dict.fromkeys(names)), dialect.name)
    if allocation := allocations.find(environ):
        return Site(given or _plain(allocation.slots()), allocation.scheduler)
    for dialect in DIALECTS.values():
        for variable in dialect.hostfile_variables:
            if environ.get(variable, "") not in ("", "none"):
                return Site(given or _from_variable(variable, environ), dialect.name)
    return Site(given or _plain({"localhost": None}))


def _plain(slots: dict[str, int | None]) -> Hosts:
    return Hosts(slots, limits={}, users={}, ports={}, unused=set())


def _from_options(options: Options) -> Hosts | None:
    sources = {options.source(name) for name in ("hosts", "hostfile")}
    if sources in ({"--hosts", "--hostfile"}, {"RANKBIND_HOSTS", "RANKBIND_HOSTFILE"}):
        raise UsageError(f"{' and '.join(sorted(sources))} are both given", "choose one")
    try:
        if options.hosts is not None and "--hostfile" not in sources:
            return hostfile.parse_option(options.hosts, options.source("hosts"))
        return None if options.hostfile is None else hostfile.read_hosts(options.hostfile)
    except RankbindError as error:
        raise UsageError(error.message, error.fix) from None


def _from_variable(variable: str, environ: Mapping[str, str]) -> Hosts:
    try:
        return hostfile.read_hosts(environ[variable])
    except RankbindError as error:
        raise UsageError(
            f"{variable}: {error.message}", error.fix or "correct or unset it"
        ) from None


def naming_this_host(hosts: Hosts, here: str) -> Hosts:
    """With `localhost` as the name by which other hosts know this one, and counted with it."""
    if not any(map(hostlist.is_loopback, hosts.slots)):
        return hosts
    position = allocations.position(list(hosts.slots), here)
    name = here if position is None else list(hosts.slots)[position]
    slots: dict[str, int | None] = {}
    limits: dict[str, int] = {}
    for listed, count in hosts.slots.items():
        host = name if hostlist.is_loopback(listed) else listed
        slots[host] = (slots[host] or 1) + (count or 1) if host in slots else count
        if listed in hosts.limits:
            limits[host] = limits.get(host, 0) + hosts.limits[listed]
    return hosts._replace(slots=slots, limits=limits)
