"""This process's rank and job, ignoring variables that rankbind exported for another process."""

from __future__ import annotations

import os

from .. import flags
from ..base.hints import Mapping
from ..base.options import Options
from ..launchers.claim import Claim
from ..launchers.job import VALUES, Job
from ..launchers.resolve import resolve
from ..process import inherited


def this_host() -> str:
    return os.uname().nodename


def identify(
    environ: Mapping[str, str], hostname: str, options: Options, pid: int = 0, agent: bool = False
) -> Claim:
    return resolve(inherited.fresh(environ), hostname, options, pid, agent)


def job_of(environ: Mapping[str, str], hostname: str, options: Options, pid: int = 0) -> Job:
    if placed := inherited.earlier_placement(environ):
        me = placed.me
        values = {name: getattr(me, name) for name in VALUES}
        sources = {name: inherited.VARIABLE for name in VALUES if values[name] is not None}
        return Job(role=me.role, launcher=me.launcher, sources=sources, **values)
    return identify(environ, hostname, options, pid).job()


def detect(environ: Mapping[str, str] | None = None, hostname: str | None = None) -> Job:
    """This process's place in its job, or that of a process with the given variables.

    It waits for nobody, uses no network and changes nothing.
    """
    variables = os.environ if environ is None else environ
    options = flags.read((*flags.IDENTITY, *flags.RENDEZVOUS, "host-suffix"), variables, {})
    pid = os.getpid() if environ is None else 0
    return job_of(variables, hostname or this_host(), options, pid)
