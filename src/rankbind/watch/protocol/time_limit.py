"""The phases of --requeue: the ranks save before the time limit, and the job is requeued once."""

from __future__ import annotations

from .. import policy
from .. import record as records
from .messages import ASK, END, SAVE, THOROUGH, Order
from .state import (
    ASKING,
    NEVER,
    OVER,
    PREEMPTED,
    REQUEUING,
    SAVING,
    STOPPING,
    UNFINISHED_STATUS,
    UP,
    Action,
    ForbidRequeue,
    Requeue,
    Save,
    Send,
    State,
    Step,
    clock_time,
    evidence_of,
    say,
    to_all,
)


def _lead(state: State) -> float:
    return policy.save_before(state.settings.save_before, state.limit.length)


def _has_requeues(state: State) -> bool:
    return state.settings.requeued < state.settings.requeues


def _is_told(state: State) -> bool:
    return any(p.status.signal and not p.status.is_notice for p in state.peers.values())


def _is_out_of_time(state: State) -> bool:
    """Then Slurm has signalled the ranks itself, and still the job is meant to go on."""
    return state.limit.fate in (PREEMPTED, records.TIME_LIMIT)


def save_at(state: State) -> float:
    return state.limit.ends_at - _lead(state) if state.settings.requeues else NEVER


def is_due(state: State, now: float) -> bool:
    """A failure that came first takes its course."""
    if _is_told(state):
        return bool(state.settings.requeues) and _is_out_of_time(state)
    return now >= save_at(state) and not any(p.status.has_failed for p in state.peers.values())


def begin_saving(state: State, now: float) -> Step:
    left = max(state.limit.ends_at - now, 0.0)
    cause = "preemption" if state.limit.fate == PREEMPTED else "time limit"
    state, actions = say(state, f"{cause} in {left:.0f} s: the ranks are told to save", now)
    if not _has_requeues(state):
        actions.append(ForbidRequeue())
    if not _is_told(state):
        actions += to_all(state, Order(SAVE, state.attempt))
    return state._replace(phase=SAVING, since=now, is_round_open=False), actions


def saving(state: State, now: float) -> Step:
    """No rank is stopped for another's end: the last one may be writing the checkpoint."""
    if _is_told(state) and not _is_out_of_time(state):
        return state._replace(phase=ASKING, since=now, wake_at=now), []
    busy = {n: p for n, p in state.peers.items() if p.link == UP and not p.status.is_done}
    # With no requeue to make, the ranks can have all of their time.
    last_call = policy.last_call(_lead(state), state.limit.ends_at - state.since)
    deadline = state.limit.ends_at - last_call if _has_requeues(state) else NEVER
    if busy and now < deadline and state.limit.fate != records.TIME_LIMIT:
        new = [n for n, peer in busy.items() if peer.status.has_failed and n not in state.said]
        asks: list[Action] = [Send(n, Order(ASK, state.attempt, depth=THOROUGH)) for n in new]
        return state._replace(wake_at=deadline, said=state.said.union(new)), asks
    from . import decisions

    if not _is_told(state) and (outcome := decisions.failure_to_save(state, now)):
        return state._replace(phase=STOPPING, since=now, outcome=outcome, stop_at=now), []
    took = f"{now - state.since:.0f} s"
    what = f"ranks still run after {took}" if busy else f"the ranks have ended in {took}"
    ended = {"ended": clock_time(state, now), "status": UNFINISHED_STATUS}
    attempt = state.record.attempts[-1]._replace(end=records.TIME_LIMIT, **ended)  # type: ignore[arg-type]
    record = records.with_ranks(state.record, evidence_of(state, now), state.settings.epoch + now)
    return leave(state._replace(record=records.with_attempt(record, attempt)), what, now)


def leave(state: State, what: str, now: float) -> Step:
    """The record is complete before the requeue, which ends us too."""
    settings = state.settings
    if not _has_requeues(state):
        text = f"{what}; the job is unfinished, and has used up --requeue {settings.requeues}"
        return _over(*say(_with_end(state, records.TIME_LIMIT, now), text, now))
    count = f"requeue {settings.requeued + 1} of at most {settings.requeues}"
    state, actions = say(_with_end(state, records.REQUEUED, now), f"{what}: {count}", now)
    return state._replace(phase=REQUEUING, since=now, wake_at=NEVER), [*actions, Requeue()]


def requeuing(state: State, now: float) -> Step:
    limit = state.limit
    if limit.fate == records.REQUEUED:
        return _over(state, [])
    if limit.fate == records.CANCELLED:
        text = "the job has been cancelled, so it is not requeued"
        return _over(*say(_with_end(state, records.CANCELLED, now), text, now))
    if limit.refusal:
        text = f"error: the job is not requeued: {limit.refusal}. Fix: submit it again."
        return _over(*say(_with_end(state, records.TIME_LIMIT, now), text, now))
    return state, []


def _with_end(state: State, end: str, now: float) -> State:
    record = state.record._replace(ended=clock_time(state, now), end=end, status=UNFINISHED_STATUS)
    return state._replace(record=record)


def _over(state: State, actions: list[Action]) -> Step:
    orders = to_all(state, Order(END, state.attempt, status=UNFINISHED_STATUS))
    return state._replace(phase=OVER, wake_at=NEVER), [*actions, Save(), *orders]
