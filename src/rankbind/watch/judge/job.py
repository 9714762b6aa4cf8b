"""All ranks' evidence, and what many rules ask of it: who has failed, and who waits for whom."""

from __future__ import annotations

import signal
from collections.abc import Iterable, Sequence
from functools import cached_property

from ..evidence import ENDED, HOOK, PY_SPY, STOPPED, TOO_MANY_CALLS, UNKNOWN, Evidence, Frame
from ..time_split import Timed
from . import clocks
from .history import Call, GroupViews, call_at, groups_of, last_call
from .timed import since_first_step

BRIEF = 0.5  # every rank of a healthy job waits this long now and then
_LONG_WAIT = 2.0
CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT)


def is_victim(rank: Evidence) -> bool:
    """It has failed only because another rank is gone or late."""
    if error := rank.error or rank.held:
        return error.from_peer
    # NCCL's watchdog aborts a rank after a long wait, but also at once after its own CUDA error.
    return rank.status == -signal.SIGABRT and rank.waited >= _LONG_WAIT


def _has_timed_out(victim: Evidence) -> bool:
    """NCCL's watchdog aborts a rank whose time has run out, without an exception."""
    error = victim.error or victim.held
    return error is None or error.is_timeout or bool(victim.device and victim.last_wait >= 2)


def has_failed(rank: Evidence) -> bool:
    return bool(rank.error or rank.status or (rank.state == ENDED and rank.status is None))


def is_own_fault(rank: Evidence) -> bool:
    """Whether the rank has failed by itself, and not in answer to a signal that ends the job."""
    if is_victim(rank):
        return False
    if rank.error:
        return rank.error.kind != "KeyboardInterrupt"
    return -(rank.status or 0) in (*CRASHES, signal.SIGKILL)


def has_left(rank: Evidence) -> bool:
    """It has ended its script or closed its group, so it will make no more calls."""
    return rank.finished or rank.closed or rank.status == 0


def without(ranks: Iterable[Evidence], others: Iterable[Evidence]) -> list[Evidence]:
    numbers = {rank.rank for rank in others}
    return [rank for rank in ranks if rank.rank not in numbers]


def _takes_any_sender(rank: Evidence) -> bool:
    """A rank that receives from any sender has no count of its receives from each one."""
    return any(group.name.endswith(":any>") for group in rank.groups)


class Job:
    def __init__(
        self, ranks: Iterable[Evidence], size: int = 0, stall: float = 60, option: str = "--stall"
    ) -> None:
        """`ranks` may be only some of the job's `size`. `option` is the flag that set `stall`."""
        # A tool that starts workers has a rank too, in a smaller job. The worker's evidence wins.
        by_number = {rank.rank: rank for rank in sorted(ranks, key=lambda rank: rank.size)}
        self.size = max(size, len(by_number), *(rank.size for rank in by_number.values()))
        ranks = [by_number[number] for number in sorted(by_number)]
        if any(rank.blind == TOO_MANY_CALLS for rank in ranks):
            # Some ranks have stopped logging their calls, so the others' logs cannot be compared.
            ranks = [r._replace(groups=(), logs_calls=False) if r.logs_calls else r for r in ranks]
        self.ranks = clocks.by_the_devices(ranks, self.size)
        self.stall, self.option = stall, option
        self.alive = [rank for rank in self.ranks if rank.is_alive]
        self.victims = [rank for rank in self.ranks if is_victim(rank)]
        self.timed_out = [rank for rank in self.victims if _has_timed_out(rank)]
        self.cut_off = without(self.victims, self.timed_out)  # they have lost their connection
        others = without(self.ranks, self.victims)
        self.failed = [rank for rank in others if has_failed(rank) and not rank.finished]
        self.waiters = [r for r in others if r.is_alive and r.waited >= BRIEF and not r.error]
        self.in_need = [*self.victims, *self.waiters]  # they need, or needed, another rank
        self._numbers_in_need = {rank.rank for rank in self.in_need}
        # Stacks cannot tell one long wait from many short ones at the same place.
        self.is_by_stacks = any(rank.source == PY_SPY for rank in self.waiters)

    @property
    def stalled_for(self) -> float:
        """Seconds without progress, or 0 if that is unsure: --hang-timeout ends a job by it."""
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

    @cached_property
    def is_stalled(self) -> bool:
        """Heartbeats differ in age, so it is enough that the longest wait has reached --stall."""
        longest = max((rank.stalled for rank in self.waiters or self.alive), default=0.0)
        nearly = max(self.stall - 1.5, self.stall / 2)
        return longest >= self.stall and self._without_progress >= nearly

    @property
    def is_held_up(self) -> bool:
        """Some ranks have given up on others, or have waited for long. The rest may get on."""
        return bool(self.victims) or any(rank.stalled >= self.stall for rank in self.waiters)

    @cached_property
    def timed(self) -> list[Timed]:
        return since_first_step(self.ranks)

    @cached_property
    def groups(self) -> list[GroupViews]:
        return list(groups_of(self.ranks, self.size).values())

    @cached_property
    def behind(self) -> dict[GroupViews, list[Evidence]]:
        """In each group, the members that have not issued a call which a rank in need has."""
        found = {}
        for group in self.groups:
            in_need = group.seen.keys() & self._numbers_in_need
            newest = max((group.seen[number].calls for number in in_need), default=0)
            late = [rank for rank in group.members if group.calls_of(rank) < newest]
            if late and not (
                group.name.endswith(f">{late[0].rank}") and _takes_any_sender(late[0])
            ):
                found[group] = late
        return found

    @cached_property
    def _unanswered(self) -> dict[int, Call]:
        """For each rank in need, its first call that some member has not made too."""
        in_need, found = self._numbers_in_need, {}
        # A rank may be ahead in several groups. A group whose late rank does not wait itself comes
        # last, and so wins.
        for group, late in sorted(
            self.behind.items(), key=lambda item: any(r.rank not in in_need for r in item[1])
        ):
            fewest = min(map(group.calls_of, late))
            for number in group.seen.keys() & in_need:
                view = group.seen[number]
                if view.calls > fewest and (call := call_at(view, fewest + 1) or last_call(view)):
                    found[number] = call
        return found

    def call_of(self, rank: Evidence) -> Call | None:
        """The call in which the rank waits. Under NCCL its Python may have run far beyond it."""
        return self._unanswered.get(rank.rank) or (Call(rank.waits_at) if rank.waits_at else None)

    def shown_call(self, rank: Evidence) -> Call | None:
        """If no member is behind, a rank that waits is shown in its last call."""
        is_waiting = rank.waited >= BRIEF and rank.logs_calls and rank.groups
        return self.call_of(rank) or (last_call(rank.groups[-1]) if is_waiting else None)

    def stack_of(self, rank: Evidence) -> tuple[Frame, ...]:
        call, error = self.shown_call(rank), rank.error or rank.held
        if call and call.site.stack:
            return call.site.stack
        return error.stack if error and error.from_peer else rank.stack

    @cached_property
    def awaited(self) -> Sequence[Evidence]:
        """The ranks at the end of all waits, which wait for nobody themselves."""
        late = {r.rank for ranks in self.behind.values() for r in ranks} - self._numbers_in_need
        if late or all(rank.rank in self._unanswered for rank in self.in_need):
            return [rank for rank in self.ranks if rank.rank in late]
        # A rendezvous, or a library without a probe, does not say whom it needs, so any rank may
        # be late. But if the waiting ranks log their calls, a rank that has made them too is not.
        if all(r.logs_calls and not (r.waits_at or _takes_any_sender(r)) for r in self.in_need):
            done = [r for r in self.alive if r.logs_calls and r.groups and r.queue != UNKNOWN]
            return without(self.ranks, [*self.in_need, *done])
        return without(self.ranks, self.in_need)
