"""The leader's state, the events that change it, and the actions that it asks for."""

from __future__ import annotations

from ...base.errors import shell_status
from ...base.hints import Any, Iterable, Record, Sequence
from ...findings.catalogue import Finding
from .. import record as records
from .. import time_split
from ..evidence import LOST, NO_LIBRARY, NO_PYTHON, SILENT, Evidence
from ..record import JobRecord
from . import Phase
from .messages import END, Order, Status

# A wrapper may take this long to start its Python, and a script to import its libraries.
_START_UP = {NO_PYTHON: 30.0, NO_LIBRARY: 60.0}
_FIRST_LOOK = 3.0
_ONCE_A_JOB = {"split-job", "not-watched", "cannot-save", "not-resumed"}  # not once an attempt

# The state of a connection. DOWN means silent for OUTAGE seconds; it may still come back.
UP, DOWN, CLOSED = "up", "down", "closed"
OUTAGE = 20.0
OWN = -1  # the key in `peers` of the leader itself, which is a parent of ranks too
NEVER = float("inf")
PREEMPTED = "preempted"  # the job has been preempted, and is in its grace time


class Settings(Record):
    size: int = 0  # 0 if unknown
    watches: bool = True  # False under --max-restarts alone, where the ranks have no hook
    stall: float = 60.0
    hang_timeout: float | None = None
    max_restarts: int = 0
    shutdown_timeout: float = 30.0
    epoch: float = 0.0  # what to add to `now` for the time of day
    requeues: int = 0  # the N of --requeue
    requeued: int = 0  # so far by --requeue, without those of Slurm or the user
    save_before: float | None = None
    save_signal: int | None = None
    has_after_save: bool = False
    trained_since: float | None = None  # the first step of an earlier run, in seconds since 1970
    spares: int | None = None  # spare hosts that `launch` still has; None without --spare-nodes


class Limit(Record):
    """What the scheduler says of the job."""

    ends_at: float = NEVER
    length: float = NEVER
    fate: str = ""  # PREEMPTED, or one of the record's ends; empty while it simply runs
    refusal: str = ""  # why the scheduler has refused to requeue the job


class Peer(Record):
    status: Status
    link: str = UP
    owes: str = ""  # BRIEF or THOROUGH, while we await its answer to ASK
    asked_at: float = 0.0
    heard_at: float = 0.0  # when its evidence came
    signalled_at: float = 0.0
    evidence: tuple[Evidence, ...] = ()
    is_backup: bool = False


class Stall(Record):
    finding: Finding
    kind: object  # equal for two stalls of the same ranks in the same function
    began: float
    is_said: bool = False
    hides: Stall | None = None  # for a lost host: the stall that was reported before the loss


class Outcome(Record):
    """How an attempt ends."""

    end: str
    status: int
    finding: Finding | None = None  # None if it has been reported already
    remark: str = ""
    summary: str = ""
    spared: frozenset[int] = frozenset()
    may_restart: bool = False
    is_from_outside: bool = False


class Event(Record):
    """All that has happened since the last step. An empty one is the passing of time."""

    statuses: tuple[tuple[int, Status], ...] = ()
    links: tuple[tuple[int, str], ...] = ()
    limit: Limit | None = None
    awaits_scheduler: bool = False  # so the news is taken in, but nothing is decided yet


class Send(Record):
    peer: int
    order: Order


class Say(Record):
    text: str


class Announce(Record):
    finding: Finding


class Save(Record):
    """Write the job's record, which has changed."""


class Requeue(Record):
    """Requeue the job. The answer is an event with a limit."""

    deadline: float  # until which it may wait for the job's other steps
    is_counted: bool


class ExpectRequeue(Record):
    """The ranks are about to be told to save, at which a script may requeue the job itself."""

    forbids_others: bool  # only rankbind may requeue it now


Action = Send | Say | Announce | Save | Requeue | ExpectRequeue


class State:
    """All that the leader knows. `step` makes a copy, which the phases then change."""

    def __init__(
        self, settings: Settings, peers: dict[int, Peer], record: JobRecord, now: float
    ) -> None:
        self.settings, self.peers, self.record = settings, peers, record
        self.now = now  # the time of the present step
        self.actions: list[Action] = []  # what the present step asks for
        self.limit = Limit()
        self.pauses: dict[object, float] = {}  # the longest past stall of each `Stall.kind`
        self.said: frozenset[object] = frozenset()  # keys of what has been reported or done once
        self.trained_since = settings.trained_since  # the job's first step, in seconds since 1970

    def begin_attempt(self, number: int) -> None:
        self.attempt, self.began = number, self.now
        self.peers = {
            key: Peer(Status(p.status.host, number, p.status.ranks), p.link, is_backup=p.is_backup)
            for key, p in self.peers.items()
        }
        # A parent that takes over from a lost leader finds the attempt in the record already.
        if all(attempt.number != number for attempt in self.record.attempts):
            attempt = records.Attempt(number, self._clock_time)
            self.record = records.with_attempt(self.record, attempt)
        self.said &= _ONCE_A_JOB
        # Running and asking. Evidence is next collected at `look_at`, if no alarm comes first.
        self.look_at = self.now + _FIRST_LOOK if self.settings.watches else NEVER
        self.alarms: frozenset[object] = frozenset()  # when evidence was last collected
        self.is_round_open = False
        self.reported_losses: dict[int, str] = {}  # `losses`, when they were last reported
        self.stall: Stall | None = None
        self.suspected: object = None  # the last round's slowdown, which the next must confirm
        self.should_resume = self.trained_since is not None  # until that has been checked
        # Before the time limit.
        self.near_limit_since = NEVER  # when we found the limit within --save-before
        self.told_at = NEVER  # when the saving phase began
        self.finish_ordered_at = NEVER
        # Stopping.
        self.outcome: Outcome | None = None
        self.stop_at = self.speak_at = self.spoke_at = NEVER
        self.enter(Phase.RUNNING, self.look_at)

    def enter(self, phase: str, wake_at: float = NEVER) -> None:
        """A step is due at `wake_at` even without an event."""
        self.phase, self.since, self.wake_at = phase, self.now, wake_at

    def copy(self, now: float) -> State:
        new = State(self.settings, self.peers, self.record, now)
        vars(new).update(vars(self), peers=dict(self.peers), now=now, actions=[])
        return new

    # What is known of the parents and their ranks.

    @property
    def statuses(self) -> list[Status]:
        return [peer.status for peer in self.peers.values()]

    @property
    def busy(self) -> dict[int, Peer]:
        """The parents that can be reached, and whose part of the attempt has not ended."""
        return {n: p for n, p in self.peers.items() if p.link == UP and not p.status.is_done}

    @property
    def losses(self) -> dict[int, str]:
        """DOWN or CLOSED, for each parent that was lost before its ranks had ended."""
        return {n: p.link for n, p in self.peers.items() if p.link != UP and not p.status.is_done}

    @property
    def has_failed(self) -> bool:
        return any(status.has_failed for status in self.statuses)

    @property
    def is_signalled(self) -> bool:
        """Whether a parent has got a signal that ends a job, and not just a warning of the end."""
        return any(status.signal and not status.is_notice for status in self.statuses)

    @property
    def first_status(self) -> int:
        """The first non-zero status among the parents, as a shell would give it."""
        return next(filter(None, (shell_status(status.status) for status in self.statuses)), 0)

    def evidence(self) -> list[Evidence]:
        """All ranks' evidence, aged to now. An unanswering parent's ranks are SILENT or LOST."""
        found = []
        for peer in self.peers.values():
            if peer.status.is_done or (peer.link == UP and not peer.owes):
                age, ranks = self.now - peer.heard_at, peer.evidence
                found += [r if r.ago is None else r._replace(ago=r.ago + age) for r in ranks]
            else:
                condition = SILENT if peer.link == UP else LOST
                host, idle = peer.status.host, self.now - peer.asked_at
                found += [Evidence(n, host, state=condition, idle=idle) for n in peer.status.ranks]
        return found

    def is_blind(self, rank: Evidence) -> bool:
        """Whether part of this rank is hidden from us, although it has had enough time to start."""
        usual, limit = _START_UP.get(rank.blind, 0.0), self.settings.hang_timeout
        is_early = self.now - self.began < min(usual, max(limit or usual, 5))
        return bool(rank.blind) and not (is_early or rank.starting)

    # Actions, and changes to the record.

    @property
    def _clock_time(self) -> str:
        return records.clock_time(self.settings.epoch + self.now)

    def send(self, peers: Iterable[int], kind: str, **fields: Any) -> None:
        order = Order(kind, self.attempt, **fields)
        self.actions += [Send(n, order) for n in peers if self.peers[n].link != CLOSED]

    def say(self, text: str) -> None:
        self._note_event(text, Say(text))

    def announce(self, found: Finding) -> None:
        found = found._replace(attempt=self.attempt, at=self._clock_time)
        self.record = records.with_finding(self.record, found)
        self._note_event(found.evidence, Announce(found))

    def announce_once(self, key: object, found: Finding | None) -> None:
        if found and key not in self.said:
            self.said |= {key}
            self.announce(found)

    def _note_event(self, text: str, action: Action) -> None:
        event = records.Event(self._clock_time, text, self.attempt)
        self.record = records.with_event(self.record, event)
        self.actions += [action, Save()]

    def note_ranks(self, ranks: Sequence[Evidence]) -> None:
        now, splits = self.settings.epoch + self.now, time_split.of_ranks(ranks)
        self.record = records.with_splits(self.record, ranks, splits, now)
        if splits and self.trained_since is None:
            self.trained_since = now - max(s.seconds + s.since_last_step for s in splits.values())

    def note_attempts_end(self, end: str, status: int) -> None:
        attempt = self.record.attempts[-1]._replace(ended=self._clock_time, end=end, status=status)
        self.record = records.with_attempt(self.record, attempt)

    def note_jobs_end(self, end: str, status: int) -> None:
        self.record = self.record._replace(ended=self._clock_time, end=end, status=status)

    def dismiss(self, status: int | None) -> None:
        """Let all parents exit, with `status`, or each with its own if that is None."""
        self.enter(Phase.OVER)
        self.actions.append(Save())
        self.send(self.peers, END, status=status)
