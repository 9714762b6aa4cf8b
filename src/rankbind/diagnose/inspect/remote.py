"""Having each host of a job inspect itself, and collecting what they see."""

from __future__ import annotations

import base64
import os
import pwd
import re
import zlib
from collections.abc import Mapping, Sequence

from ...base import codec
from ...base.errors import RankbindError
from ...base.options import Options
from ...base.text import clip
from ...launch import visit
from ...launch.launch import rankbind_command
from ...launchers.allocations import position
from ..executing import Command, Execution, execute, in_batches
from . import accounts
from .parts import HostPart
from .whole_job import Coverage

OPERAND = "for-collector"  # makes `inspect` answer in this module's form
_AT_ONCE = 32  # launchers
_ALLOWANCE = 20.0  # seconds, beside the sampling, for a host to answer
_CHUNK = 900  # launchers keep lines of this length whole
_LINE = re.compile(r"<rankbind (\S+) (\d+) ([\w+/=]+)>")


def answer(host: str, parts: Sequence[HostPart]) -> None:
    text = codec.encode(parts)
    data = base64.b64encode(zlib.compress(text.encode())).decode()
    chunks = [data[start : start + _CHUNK] for start in range(0, len(data), _CHUNK)]
    for number, chunk in enumerate(chunks):
        os.write(1, f"<rankbind {host} {number} {chunk}>\n".encode())


def _answers(output: str) -> dict[str, list[HostPart]]:
    """By the hosts' own names. What was cut short or garbled is no answer."""
    chunks: dict[str, dict[int, str]] = {}
    for host, number, chunk in _LINE.findall(output):
        chunks.setdefault(host, {})[int(number)] = chunk
    answers = {}
    for host, numbered in chunks.items():
        data = "".join(numbered[number] for number in sorted(numbered))
        try:
            answers[host] = codec.decode(list[HostPart], zlib.decompress(base64.b64decode(data)))
        except (ValueError, zlib.error, RankbindError):
            continue
    return answers


def collect(options: Options, hosts: Sequence[str]) -> tuple[list[HostPart], Coverage]:
    """`hosts` narrows a job that is given by its id, or stands in its place."""
    user = accounts.find(options.user) if options.user else None
    parts: list[HostPart] = []
    answered: list[str] = []
    silent: dict[str, str] = {}
    for route in _routes(options, hosts):
        found, failures = _Visits(route, options, user).ask_all()
        parts += [part for host in route.hosts for part in found.get(host, ())]
        answered += [host for host in route.hosts if host in found]
        silent |= failures
    return parts, Coverage(answered, silent, is_allocation=not hosts)


def _routes(options: Options, hosts: Sequence[str]) -> list[visit.Route]:
    if not options.job:
        return [visit.to_hosts(hosts, options.via, os.environ)]
    query = execute(Command(visit.job_query(options.job)), _ALLOWANCE)
    if query.status is None:
        raise RankbindError(f"the scheduler did not answer within {_ALLOWANCE:g} s")
    return visit.into_job(options.job, query.output, hosts)


class _Visits:
    def __init__(
        self, route: visit.Route, options: Options, user: pwd.struct_passwd | None
    ) -> None:
        self.route = route
        self.timeout = _ALLOWANCE + 2 * options.interval
        self.words = [*rankbind_command(), "inspect", OPERAND, f"--interval={options.interval:f}"]
        self.environ: Mapping[str, str] = visit.environment(os.environ)
        self.user = None
        if options.job:
            self.words.append(f"--job={route.job}")
        if route.owner:
            user = accounts.find(route.owner)
        if user and route.owner and user.pw_uid != os.getuid():
            # Only a job's owner may add a step to it, and should not see root's variables.
            self.user = user
            self.environ = visit.essential(self.environ)
        elif user:
            self.words.append(f"--user={user.pw_uid}")

    def ask_all(self) -> tuple[dict[str, list[HostPart]], dict[str, str]]:
        """Each host's parts, and why each of the others gave none."""
        hosts = self.route.hosts
        size = -(-len(hosts) // _AT_ONCE)
        found: dict[str, list[HostPart]] = {}
        if size > 1:
            groups = [hosts[first : first + size] for first in range(0, len(hosts), size)]
            for group, execution in zip(groups, self._run(groups), strict=True):
                for name, parts in _answers(execution.output).items():
                    if (index := position(group, name)) is not None:
                        found[group[index]] = [part.renamed(group[index]) for part in parts]
        # One dead host fails its whole group, so the rest are asked one by one.
        rest = [host for host in hosts if host not in found]
        silent = {}
        for host, execution in zip(rest, self._run([[host] for host in rest]), strict=True):
            if answers := list(_answers(execution.output).values()):
                found[host] = [part.renamed(host) for part in answers[0]]
            else:
                silent[host] = self._why(execution)
        return found, silent

    def _run(self, groups: Sequence[Sequence[str]]) -> list[Execution]:
        commands = [
            Command(visit.command_line(self.route, group, self.words), self.environ, self.user)
            for group in groups
        ]
        return in_batches(commands, self.timeout, _AT_ONCE)

    def _why(self, execution: Execution) -> str:
        if execution.status is None:
            return f"waited {self.timeout:g} s"
        lines = [line.strip() for line in execution.output.splitlines() if line.strip("- ")]
        return clip(lines[0], 200) if lines else f"exit status {execution.status}"
