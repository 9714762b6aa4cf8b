"""`rankbind launch`: from hosts and options to the one command that starts the job."""

from __future__ import annotations

import os
import shlex
import shutil
import sys

from ..base import hostlist
from ..base.errors import UsageError
from ..base.helpers import HOME
from ..base.hints import Mapping, Record, Sequence
from ..base.options import MAX_RANKS, MAX_RANKS_PER_NODE, Options
from ..base.text import shown
from ..frameworks.agents import recognise
from ..launchers import allocations, nesting, rows
from ..launchers.hostfile import Hosts
from ..meeting.wire import random_word
from ..process import command
from . import hosts
from .dialects import Engine
from .find import find
from .request import Invocation, Request

_HOST_FLAGS = ("hosts", "hostfile", "spare-nodes", "per-node")
_OWN_FLAGS = (*_HOST_FLAGS, "via", "engine-args", "dry-run", "token")  # not passed on to `run`
# Works like `python -m rankbind`, but imports no module from the working directory.
_MAIN = (
    "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv.pop(1)]; "
    "from rankbind.__main__ import command; sys.exit(command())"
)


class Launch(Record):
    invocation: Invocation
    variables: dict[str, str]  # to set; never shown, as the token is among them
    engine: Engine | None = None  # None if the job runs on this host without an engine
    request: Request | None = None


def rankbind_command() -> list[str]:
    """The command that runs this installation, also on hosts that share our file system."""
    script = os.path.abspath(sys.argv[0])
    is_executable = os.path.isfile(script) and os.access(script, os.X_OK)
    if os.path.basename(script) == "rankbind" and is_executable:
        return [script]
    return [sys.executable, HOME] if os.path.isfile(HOME) else [sys.executable, "-c", _MAIN, HOME]


def prepare(
    words: Sequence[str],
    options: Options,
    flags: Mapping[str, str],
    environ: Mapping[str, str],
    site: hosts.Site | None = None,
) -> Launch:
    site = site or hosts.choose(options, environ)
    passed = [f"--{name}={value}" for name, value in flags.items() if name not in _OWN_FLAGS]
    run = [*rankbind_command(), "run", *passed]
    secrets = {"RANKBIND_TOKEN": options.token or random_word()}
    # The engine starts every rank, so that they can use MPI, unless each node must count its own.
    by_node = (
        isinstance(options.per_node, str)
        or options.agent
        or bool(recognise.in_command(words, environ))
    )
    here = os.uname().nodename
    chosen = hosts.naming_this_host(site.hosts, here)
    counts = _rank_counts(chosen, options)
    notes = [f"the host file's {key}= has no effect" for key in sorted(chosen.unused)]
    only_here = len(counts) == 1 and allocations.position([here], next(iter(counts))) == 0
    wants_engine = options.via or options.engine_args or options.spare_nodes
    if only_here and not wants_engine and not _needs_step(site):
        (count,) = chosen.slots.values()
        per_node = options.per_node or count or (None if by_node else 1)
        run += ["--launcher=none", *([f"--per-node={per_node}"] if per_node else [])]
        return Launch(Invocation([*run, "--", *words], notes=notes), secrets)

    engine = find(options.via, site.launcher, options.dry_run)
    if engine.uses_ssh and only_here and all(map(hostlist.is_loopback, site.hosts.slots)):
        counts = {"localhost": sum(counts.values())}  # a laptop's own name need not resolve
    if (chosen.users or chosen.ports) and not engine.uses_ssh:
        notes.append(f"the hosts' users and ports are for ssh, which {engine.program} does not use")
    if by_node and options.per_node:
        run.append(f"--per-node={options.per_node}")
    variables = {"RANKBIND_LAUNCHED": "1"}
    if "RANKBIND_PER_NODE" in environ:
        variables["RANKBIND_PER_NODE"] = ""
    request = Request(
        tasks=dict.fromkeys(counts, 1) if by_node else counts,
        command=[*run, *command.protect(words)],
        directory=os.getcwd(),
        environ={**environ, **variables, **({} if options.dry_run else secrets)},
        flags=_engine_flags(options),
        users=chosen.users,
        ports=chosen.ports,
    )
    invocation = engine.invocation(request)
    invocation = invocation._replace(notes=[*notes, *invocation.notes])
    return Launch(invocation, variables | secrets, engine, request)


def _needs_step(site: hosts.Site) -> bool:
    """Slurm sends a job's signals to its steps, and not to its script or what that starts."""
    slurm = rows.find("slurm")
    if site.launcher != slurm.name or not shutil.which("srun"):
        return False
    daemon = nesting.nearest_daemon(os.getpid(), [slurm])
    return daemon is None or daemon.runs_script


def _rank_counts(chosen: Hosts, options: Options) -> dict[str, int]:
    """The ranks on each host. A host that must count its own devices gets 1 here."""
    stated = options.per_node if isinstance(options.per_node, int) else None
    counts = {host: stated or slots or 1 for host, slots in chosen.slots.items()}
    for host, count in counts.items():
        limit = chosen.limits.get(host, MAX_RANKS_PER_NODE)
        if count > limit:
            kind = "max_slots" if host in chosen.limits else "limit"
            raise UsageError(
                f"{host} would run {count} ranks, but its {kind} is {limit}", "ask for fewer"
            )
    if (total := sum(counts.values())) > MAX_RANKS:
        raise UsageError(
            f"the job would have {total:,} ranks; the limit is {MAX_RANKS:,}", "ask for fewer"
        )
    return counts


def _engine_flags(options: Options) -> list[str]:
    try:
        return shlex.split(options.engine_args)
    except ValueError as error:
        given = shown(options.source("engine_args"), options.engine_args)
        raise UsageError(f"{given}: {str(error).lower()}", "quote it as for a shell") from None
