"""The leader's state, the events that change it, and the actions that it asks for."""

from __future__ import annotations

from ...base.records import TYPE_CHECKING, Record
from .. import record as records
from ..evidence import LOST, NO_LIBRARY, NO_PYTHON, SILENT, Evidence
from .messages import Order, Status

if TYPE_CHECKING:
    from ...findings.catalogue import Finding
    from ..record import JobRecord

# A wrapper may take this long to start its Python, and a script to import its libraries.
_START_UP = {NO_PYTHON: 30.0, NO_LIBRARY: 60.0}

RUNNING, ASKING, STOPPING, RESTARTING, OVER = "running", "asking", "stopping", "restarting", "over"
SAVING, LAST_CALL, AFTER_SAVING, REQUEUING = "saving", "last-call", "after-saving", "requeuing"
# The state of a connection. DOWN means silent for OUTAGE seconds; it may still come back.
UP, DOWN, CLOSED = "up", "down", "closed"
OUTAGE = 20.0
OWN = -1  # the key in `peers` of the leader itself, which is a parent of ranks too
NEVER = float("inf")
HUNG_STATUS = 124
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


class Outcome(Record):
    """How an attempt ends."""

    end: str
    status: int
    finding: Finding | None = None  # None if it has been reported already
    restated: Finding | None = None  # a reported finding, updated with what is known now
    remark: str = ""
    summary: str = ""
    spared: frozenset[int] = frozenset()
    may_restart: bool = False
    is_from_outside: bool = False


class State(Record):
    settings: Settings
    peers: dict[int, Peer]
    record: JobRecord
    phase: str = RUNNING
    since: float = 0.0  # when this phase began
    attempt: int = 0
    began: float = 0.0  # when this attempt began
    wake_at: float = NEVER  # when a step is due even without an event
    limit: Limit = Limit()

    # Running and asking.
    look_at: float = NEVER  # when to collect evidence next, if no alarm comes first
    alarms: frozenset[object] = frozenset()  # as they were when evidence was last collected
    is_round_open: bool = False
    stall: Stall | None = None
    pauses: tuple[tuple[object, float], ...] = ()  # the longest past stall of each `Stall.kind`
    said: frozenset[object] = frozenset()  # keys of what has been reported or done once
    suspected: object = None  # the slowdown in the last round, which the next must confirm
    trained_since: float | None = None  # the job's first step, in seconds since 1970
    should_resume: bool = False  # an earlier attempt has trained, and this one is yet to be checked

    # Before the time limit.
    near_limit_since: float = NEVER  # when we found the limit within --save-before
    told_at: float = NEVER  # when the saving phase began
    finish_ordered_at: float = NEVER

    # Stopping.
    outcome: Outcome | None = None
    stop_at: float = NEVER
    speak_at: float = NEVER
    spoke_at: float = NEVER


class Event(Record):
    """All that has happened since the last step. An empty one is the passing of time."""

    statuses: tuple[tuple[int, Status], ...] = ()
    links: tuple[tuple[int, str], ...] = ()
    limit: Limit | None = None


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


class NoteTraining(Record):
    """Remember for the next run that this one has made steps."""

    since: float


Action = Send | Say | Announce | Save | Requeue | ExpectRequeue | NoteTraining
Step = tuple[State, list[Action]]


def evidence_of(state: State, now: float) -> list[Evidence]:
    """All ranks' evidence, aged to `now`. An unanswering parent's ranks are SILENT or LOST."""
    found = []
    for peer in state.peers.values():
        status = peer.status
        if status.is_done or (peer.link == UP and not peer.owes):
            since = now - peer.heard_at
            found += [r if r.ago is None else r._replace(ago=r.ago + since) for r in peer.evidence]
        else:
            condition = SILENT if peer.link == UP else LOST
            unheard = now - peer.asked_at
            found += [Evidence(n, status.host, state=condition, idle=unheard) for n in status.ranks]
    return found


def is_blind(state: State, rank: Evidence, now: float) -> bool:
    """Whether part of this rank is hidden from us, although it has had enough time to start."""
    usual, limit = _START_UP.get(rank.blind, 0.0), state.settings.hang_timeout
    is_early = now - state.began < min(usual, max(limit or usual, 5))
    return bool(rank.blind) and not (is_early or rank.starting)


def to_all(state: State, order: Order) -> list[Action]:
    return [Send(number, order) for number, peer in state.peers.items() if peer.link != CLOSED]


def clock_time(state: State, now: float) -> str:
    return records.clock_time(state.settings.epoch + now)


def say(state: State, text: str, now: float) -> Step:
    event = records.Event(clock_time(state, now), text, state.attempt)
    return state._replace(record=records.with_event(state.record, event)), [Say(text), Save()]


def announce(state: State, found: Finding, now: float) -> Step:
    found = found._replace(attempt=state.attempt, at=clock_time(state, now))
    event = records.Event(clock_time(state, now), found.evidence, state.attempt)
    record = records.with_event(records.with_finding(state.record, found), event)
    return state._replace(record=record), [Announce(found), Save()]
