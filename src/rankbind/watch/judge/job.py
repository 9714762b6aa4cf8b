"""All ranks' evidence, and what many rules ask of it: who has failed, and who waits for whom."""

from __future__ import annotations

import signal
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from ..evidence import (
    ENDED,
    HOOK,
    PY_SPY,
    STOPPED,
    TOO_MANY_CALLS,
    UNKNOWN,
    Evidence,
    Frame,
    Group,
)
from . import clocks
from .history import Call, GroupKey, call_at, calls_in, groups_of, numbers_in

BRIEF = 0.5  # every rank of a healthy job waits this long now and then
_LONG_WAIT = 2.0
_CRASHES = (
    signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT, signal.SIGKILL,
)  # fmt: skip


def is_victim(rank: Evidence) -> bool:
    """It has failed only because another rank is gone or late."""
    if error := rank.error or rank.held:
        return error.from_peer
    # NCCL's watchdog aborts a rank after a long wait, but also at once after its own CUDA error.
    return rank.status == -signal.SIGABRT and rank.waited >= _LONG_WAIT


def has_failed(rank: Evidence) -> bool:
    return bool(rank.error or rank.status or (rank.state == ENDED and rank.status is None))


def is_own_fault(rank: Evidence) -> bool:
    """Whether the rank has failed by itself, and not in answer to a signal that ends the job."""
    if is_victim(rank):
        return False
    if rank.error:
        return rank.error.kind != "KeyboardInterrupt"
    return -(rank.status or 0) in _CRASHES


def has_left(rank: Evidence) -> bool:
    """It has ended its script or closed its group, so it will make no more calls."""
    return rank.finished or rank.closed or rank.status == 0


def _comparable(ranks: list[Evidence]) -> list[Evidence]:
    """If only some ranks have stopped logging their calls, the others' logs cannot be compared."""
    if not any(rank.blind == TOO_MANY_CALLS for rank in ranks):
        return ranks
    return [r._replace(groups=(), logs_calls=False) if r.logs_calls else r for r in ranks]


class Job:
    def __init__(
        self, ranks: Iterable[Evidence], size: int = 0, stall: float = 60, option: str = "--stall"
    ) -> None:
        """`size` is the job's, of which `ranks` may be a part. `option` has set `stall`."""
        # A tool that starts its own workers has had a rank too, but in a smaller job.
        by_number = {rank.rank: rank for rank in sorted(ranks, key=lambda rank: rank.size)}
        self.ranks = clocks.by_the_devices(_comparable([by_number[n] for n in sorted(by_number)]))
        self._by_number = {rank.rank: rank for rank in self.ranks}
        self.size = max(size, len(by_number), *(rank.size for rank in self.ranks))
        self.stall, self.option = stall, option
        self.alive = [rank for rank in self.ranks if rank.is_alive]
        self.victims = [rank for rank in self.ranks if is_victim(rank)]
        self.failed = [
            rank
            for rank in self.ranks
            if has_failed(rank) and not (is_victim(rank) or rank.finished)
        ]
        self.waiters = [
            rank
            for rank in self.alive
            if rank.waited >= BRIEF and not (rank.error or is_victim(rank))
        ]
        self.in_need = [*self.victims, *self.waiters]  # of another rank
        # Stacks cannot tell one long wait from many short ones at the same place.
        self.is_by_stacks = any(rank.source == PY_SPY for rank in self.waiters)

    @property
    def stalled_for(self) -> float:
        """As `_without_progress`, but only if that is sure, as --hang-timeout ends a job by it."""
        is_unsure = self.waiters and all(rank.may_work for rank in self.waiters)
        return 0.0 if is_unsure else self._without_progress

    @cached_property
    def _without_progress(self) -> float:
        """For how long no rank has made progress, with some waiting or all of them still."""
        if not self.alive or all(rank.state == STOPPED for rank in self.alive):
            return 0.0  # a suspended job does not hang
        if self.waiters:
            longest = max(rank.stalled for rank in self.waiters)
            # The rendezvous needs time after the last arrival: early ranks retry ever more rarely.
            quiet = (rank.stalled if rank.is_joining else rank.idle for rank in self.alive)
            return min(longest, *quiet)
        is_whole = len(self.ranks) == self.size
        is_seen = all(r.state == ENDED or (r.is_alive and r.source == HOOK) for r in self.ranks)
        return min(rank.stalled for rank in self.alive) if is_whole and is_seen else 0.0

    @property
    def is_stalled(self) -> bool:
        """Heartbeats differ in age, so it is enough that the longest wait has reached --stall."""
        longest = max((rank.stalled for rank in self.waiters or self.alive), default=0.0)
        return longest >= self.stall and self._without_progress >= max(
            self.stall - 1.5, self.stall / 2
        )

    @property
    def is_held_up(self) -> bool:
        """Some ranks have given up on others, or have waited for long. The rest may get on."""
        return bool(self.victims) or any(rank.stalled >= self.stall for rank in self.waiters)

    @cached_property
    def groups(self) -> dict[GroupKey, dict[int, Group]]:
        return groups_of(self.ranks)

    def members(self, key: GroupKey) -> Iterator[Evidence]:
        return filter(None, map(self._by_number.get, numbers_in(key, self.size)))

    @cached_property
    def behind(self) -> dict[GroupKey, list[Evidence]]:
        """In each group, the members that have not issued a call which a rank in need has."""
        in_need = {rank.rank for rank in self.in_need}
        found = {}
        for key, seen in self.groups.items():
            newest = max((seen[number].calls for number in seen.keys() & in_need), default=0)
            late = [r for r in self.members(key) if _issued(seen, r) < newest] if newest else []
            if late and not self._takes_any_sender(key, late[0]):
                found[key] = late
        return found

    def _takes_any_sender(self, key: GroupKey, receiver: Evidence) -> bool:
        """A rank that receives from any sender has no count of its receives from each one."""
        name = key[0]
        return name.endswith(f">{receiver.rank}") and any(
            group.name.endswith(":any>") for group in receiver.groups
        )

    @cached_property
    def _unanswered(self) -> dict[int, Call]:
        """For each rank in need, its first call that some member has not made too."""
        in_need = {rank.rank for rank in self.in_need}
        found = {}
        # A rank may be ahead in several groups. A group whose late rank does not wait itself comes
        # last, and so wins.
        for key in sorted(
            self.behind, key=lambda k: any(r.rank not in in_need for r in self.behind[k])
        ):
            seen = self.groups[key]
            fewest = min(_issued(seen, rank) for rank in self.behind[key])
            for number in seen.keys() & in_need:
                group = seen[number]
                if group.calls > fewest and group.history:
                    found[number] = call_at(group, fewest + 1) or calls_in(group.history)[-1]
        return found

    def call_of(self, rank: Evidence) -> Call | None:
        """The call in which the rank waits. Under NCCL its Python may have run far beyond it."""
        return self._unanswered.get(rank.rank) or (Call(rank.waits_at) if rank.waits_at else None)

    def shown_call(self, rank: Evidence) -> Call | None:
        """If no member is behind, a rank that waits is shown in its last call."""
        is_waiting = rank.waited >= BRIEF and rank.logs_calls and rank.groups
        last = calls_in(rank.groups[-1].history)[-1:] if is_waiting else ()
        return self.call_of(rank) or next(iter(last), None)

    def stack_of(self, rank: Evidence) -> tuple[Frame, ...]:
        call, error = self.shown_call(rank), rank.error or rank.held
        if call and call.site.stack:
            return call.site.stack
        return error.stack if error and error.from_peer else rank.stack

    @cached_property
    def awaited(self) -> Sequence[Evidence]:
        """The ranks at the end of all waits, which wait for nobody themselves."""
        in_need = {rank.rank for rank in self.in_need}
        late = {r.rank for ranks in self.behind.values() for r in ranks} - in_need
        # A rendezvous, or a library without a probe, does not say whom it needs.
        is_vague = any(rank.rank not in self._unanswered for rank in self.in_need)
        if is_vague and not late:
            # But where all their calls are logged, whoever has made those too has done its part.
            is_logged = all(
                rank.logs_calls
                and not rank.waits_at
                and not any(group.name.endswith(":any>") for group in rank.groups)
                for rank in self.in_need
            )
            done = {
                r.rank
                for r in self.alive
                if is_logged and r.logs_calls and r.groups and r.queue != UNKNOWN
            }
            late = self._by_number.keys() - done - in_need
        return [self._by_number[number] for number in sorted(late)]


def _issued(seen: dict[int, Group], rank: Evidence) -> int:
    return seen[rank.rank].calls if rank.rank in seen else 0
