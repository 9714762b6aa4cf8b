"""Having each host of a job inspect itself, and collecting what they see."""

from __future__ import annotations

import base64
import os
import pwd
import re
import zlib
from collections import deque
from collections.abc import Iterator, Mapping, Sequence

from ...base import codec
from ...base.errors import RankbindError, UsageError
from ...base.options import Options
from ...base.text import clip, whole_number
from ...findings.catalogue import CONSEQUENCES
from ...launch import visit
from ...launch.launch import rankbind_command
from ...launchers.allocations import position
from ..executing import Execution, ExternalCommand, execute, execute_queue
from .parts import HostPart
from .whole_job import Coverage

OPERAND = "for-collector"  # makes `inspect` answer in this module's form
_AT_ONCE = 32  # launchers
_PER_SECOND = 20  # new ones after those, as each is work for Slurm's controller
_LARGEST_GROUP = 128  # hosts for one launcher
_MAX_ANSWER, _MAX_RANKS = 64 << 20, 1 << 22
_ALLOWANCE = 20.0  # seconds, beside the sampling, for a host to answer
_CHUNK = 900  # launchers keep lines of this length whole
_LINE = re.compile(r"<rankbind (\S+) (\d+) ([\w+/=]+)>")


def answer_lines(host: str, parts: Sequence[HostPart]) -> list[str]:
    data = base64.b64encode(zlib.compress(codec.encode(parts).encode())).decode()
    chunks = [data[start : start + _CHUNK] for start in range(0, len(data), _CHUNK)]
    return [f"<rankbind {host} {number} {chunk}>\n" for number, chunk in enumerate(chunks)]


def _answers(output: str) -> dict[str, list[HostPart]]:
    """By the hosts' own names. What was cut short or garbled is no answer."""
    chunks: dict[str, dict[int, str]] = {}
    for host, number, chunk in _LINE.findall(output):
        chunks.setdefault(host, {})[int(number)] = chunk
    answers = {}
    for host, numbered in chunks.items():
        data = "".join(numbered[number] for number in sorted(numbered))
        try:
            text = zlib.decompressobj().decompress(base64.b64decode(data), _MAX_ANSWER)
            parts = codec.decode(list[HostPart], text)
        except (ValueError, zlib.error, RankbindError):
            continue
        if all(map(_is_plausible, parts)):
            answers[host] = parts
    return answers


def _is_plausible(part: HostPart) -> bool:
    """An answer comes from a process of the job's owner, and must not crash root's `inspect`."""
    is_known = all(found.code in CONSEQUENCES for found in part.findings)
    return is_known and bool(part.ranks) and (part.world_size or 0) <= _MAX_RANKS


def collect(options: Options, hosts: Sequence[str]) -> tuple[list[HostPart], Coverage]:
    """`hosts` narrows a job that is given by its id, or stands in its place."""
    if options.job:
        routes = visit.into_job(options.job, ask_scheduler([options.job]).output, hosts)
    else:
        routes = [visit.to_hosts(hosts, options.via, os.environ)]
    visits = [Visit(route, options) for route in routes if route.hosts]
    for _ in ask_all(visits, options.interval):
        pass
    parts = [part for one in visits for part in one.parts()]
    answered = [host for one in visits for host in one.coverage().answered]
    silent = {host: why for one in visits for host, why in one.silent.items()}
    return parts, Coverage(answered, silent, is_allocation=not hosts)


def ask_scheduler(jobs: Sequence[str], uid: int | None = None) -> Execution:
    command = ExternalCommand(visit.job_query(jobs, uid), visit.environment(os.environ))
    query = execute(command, _ALLOWANCE)
    if query.status is None:
        raise RankbindError(f"the scheduler did not answer within {_ALLOWANCE:g} s")
    return query


class Visit:
    """The questions to one job's hosts. Raises RankbindError if we may not look at that job."""

    def __init__(self, route: visit.Route, options: Options) -> None:
        self.route = route
        self.found: dict[str, list[HostPart]] = {}
        self.silent: dict[str, str] = {}  # each with its reason
        self._words = [*rankbind_command(), "inspect", OPERAND, f"--interval={options.interval:f}"]
        self._environ: Mapping[str, str] = visit.environment(os.environ)
        self._user = None
        if options.job:
            self._words.append(f"--job={route.job}")
        name = route.owner or options.user
        user = _account(name) if name else None
        if user and route.owner and user.pw_uid != os.getuid():
            # Only a job's owner may add a step to it, and should not see root's variables.
            self._user = user
            self._environ = visit.essential(self._environ)
        elif user:
            self._words.append(f"--user={user.pw_uid}")

    def command(self, hosts: Sequence[str]) -> ExternalCommand:
        words = visit.command_line(self.route, hosts, self._words)
        return ExternalCommand(words, self._environ, self._user)

    def take(self, hosts: Sequence[str], output: str) -> list[str]:
        """Keep the answers in `output`, and return the hosts that have not answered."""
        for name, parts in _answers(output).items():
            index = 0 if len(hosts) == 1 else position(hosts, name)
            if index is not None:
                self.found[hosts[index]] = [part.renamed(hosts[index]) for part in parts]
        return [host for host in hosts if host not in self.found]

    def parts(self) -> list[HostPart]:
        return [part for host in self.route.hosts for part in self.found.get(host, ())]

    def coverage(self) -> Coverage:
        answered = [host for host in self.route.hosts if host in self.found]
        return Coverage(answered, self.silent, is_allocation=True)


def ask_all(visits: Sequence[Visit], interval: float) -> Iterator[Visit]:
    """Yield each visit as soon as all its hosts have answered, or have been given up."""
    timeout = _ALLOWANCE + 2 * interval
    shares = max(_AT_ONCE // max(len(visits), 1), 1)  # launchers for each
    queue: deque[tuple[tuple[Visit, Sequence[str]], ExternalCommand]] = deque()
    for one in visits:
        hosts = one.route.hosts
        size = min(-(-len(hosts) // shares), _LARGEST_GROUP)
        for group in (hosts[first : first + size] for first in range(0, len(hosts), size)):
            queue.append(((one, group), one.command(group)))
    for (one, asked), execution in execute_queue(queue, timeout, _AT_ONCE, _PER_SECOND):
        for host in one.take(asked, execution.output):
            if len(asked) > 1:  # one dead host fails its whole group
                queue.append(((one, [host]), one.command([host])))
            else:
                one.silent[host] = _why(execution, timeout)
        if len(one.found) + len(one.silent) == len(one.route.hosts):
            yield one


def _why(execution: Execution, timeout: float) -> str:
    if execution.status is None:
        return f"waited {timeout:g} s"
    lines = [line.strip() for line in execution.output.splitlines() if line.strip("- ")]
    if lines and _LINE.match(lines[0]):
        return "its answer made no sense"
    return clip(lines[0], 200) if lines else f"exit status {execution.status}"


def uid_of(name: str) -> int:
    """A number needs no account: a compute node may not know the names."""
    number = whole_number(name)
    if number is not None and os.geteuid() in (0, number):
        return number
    return _account(name).pw_uid


def _account(name: str) -> pwd.struct_passwd:
    """By name or number. Only root gets another account than its own."""
    number = whole_number(name)
    try:
        account = pwd.getpwnam(name) if number is None else pwd.getpwuid(number)
    except (KeyError, ValueError, OverflowError):
        raise UsageError(f"there is no user {clip(name)!r} on this host") from None
    if os.geteuid() not in (0, account.pw_uid):
        raise RankbindError(
            f"only root can look at the processes of {account.pw_name}",
            "run this as that user, or as root",
        )
    return account
