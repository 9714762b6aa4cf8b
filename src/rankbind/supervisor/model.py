"""The children that the supervisor starts, and how each of them ends."""

from __future__ import annotations

from ..base.hints import Callable, Mapping, NoReturn, Record, Sequence


class Child(Record):
    rank: int | None  # None for an agent, and where the ranks have not met
    local_rank: int
    # Runs in the forked child, with further environment variables and a function to call just
    # before exec.
    start: Callable[[Mapping[str, str], Callable[[], None]], NoReturn]

    @property
    def name(self) -> str:
        return "the command" if self.rank is None else f"rank {self.rank}"


class LocalJob(Record):
    """The part of a job that runs below one supervisor."""

    children: Sequence[Child]
    host: str
    run_id: str
    world_size: int | None
    starts_ranks: bool  # false under a launcher, where the only child is a rank or an agent


class Ending(Record):
    child: Child
    status: int  # negative for a signal
    error_file: str | None  # where torch's @record leaves its exception
    log_file: str | None  # the file that holds its stderr, if the console does not show that
