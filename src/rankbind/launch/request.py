"""What is asked of an engine, and what a dialect makes of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..base.errors import UsageError
from ..base.hints import Record

HOSTFILE = "HOSTFILE"  # in a command line, stands for the path of `Invocation.hostfile`


class Request(Record):
    tasks: dict[str, int]  # the processes that the engine starts on each host
    command: Sequence[str]
    directory: str
    environ: Mapping[str, str]  # its values could be secrets, and command lines are public
    flags: Sequence[str] = ()  # for the engine itself
    users: Mapping[str, str] = {}  # for ssh
    ports: Mapping[str, int] = {}

    @property
    def total(self) -> int:
        return sum(self.tasks.values())

    @property
    def per_host(self) -> int | None:
        """None if the hosts differ."""
        counts = set(self.tasks.values())
        return counts.pop() if len(counts) == 1 else None

    def login(self, host: str) -> str:
        return f"{self.users[host]}@{host}" if host in self.users else host

    def even_count(self, engine: str) -> int:
        if self.per_host is None:
            counts = self.tasks.values()
            raise UsageError(
                f"the hosts have from {min(counts)} to {max(counts)} slots, but through {engine} "
                "all get the same number of ranks",
                "add --per-node N",
            )
        return self.per_host

    def unless_given(self, flag: str, value: str) -> list[str]:
        """Our default for a flag that the engine refuses to take twice."""
        given = {word.partition("=")[0].lstrip("-") for word in self.flags if word.startswith("-")}
        return [] if flag.lstrip("-") in given else [flag, value]


class Invocation(Record):
    words: list[str]
    unset: Sequence[str] = ()  # variables that the engine must not see
    hostfile: str = ""  # the text of a file that the engine must be given
    notes: Sequence[str] = ()
