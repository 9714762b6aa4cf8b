"""The hosts of a launch: from the options, the allocation, or an MPI's default host file."""

from __future__ import annotations

import os
import subprocess

from ..base import hostlist
from ..base.errors import RankbindError, UsageError
from ..base.hints import Mapping, Record
from ..base.options import Options
from ..base.text import clip
from ..launchers import allocations, hostfile
from ..launchers.hostfile import Hosts
from .dialects import DIALECTS
from .find import ask


class Site(Record):
    hosts: Hosts
    launcher: str = ""  # the one whose allocation or host file we are in


def choose(options: Options, environ: Mapping[str, str]) -> Site:
    given = _from_options(options)
    if names := _flux_hosts(environ):  # first, as Flux may run in another scheduler's allocation
        return Site(given or _plain(dict.fromkeys(names)), "flux")
    if allocation := allocations.find(environ):
        return Site(given or _plain(allocation.slots()), allocation.scheduler)
    for engine in DIALECTS.values():
        for variable in engine.hostfile_variables:
            if environ.get(variable, "") not in ("", "none"):
                return Site(given or _from_variable(variable, environ), engine.name)
    return Site(given or _plain({"localhost": None}))


def _plain(slots: dict[str, int | None]) -> Hosts:
    return Hosts(slots, limits={}, users={}, ports={}, unused=set())


def _flux_hosts(environ: Mapping[str, str]) -> list[str]:
    """Empty in a task, or on a login node: there the Flux instance holds more than this job."""
    if not environ.get("FLUX_URI") or "FLUX_TASK_RANK" in environ:
        return []
    if _flux_attribute("security.owner", environ) != str(os.getuid()):
        return []
    return hostlist.expand(_flux_attribute("hostlist", environ))


def _flux_attribute(name: str, environ: Mapping[str, str]) -> str:
    try:
        done = ask(["flux", "getattr", name], 60, environ)
        if done.returncode == 0:
            return done.stdout.strip()
        reason = done.stderr.strip()
    except (OSError, subprocess.TimeoutExpired) as error:
        reason = str(error)
    raise RankbindError(
        f"FLUX_URI is set, but `flux getattr {name}` failed: {clip(reason)}",
        "put flux on PATH, or unset FLUX_URI",
    )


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
        fix = error.fix or "correct or unset it"
        raise UsageError(f"{variable}: {error.message}", fix) from None


def naming_this_host(hosts: Hosts, here: str) -> Hosts:
    """Replace `localhost` by the name that other hosts know. Slots under both names add up."""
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
