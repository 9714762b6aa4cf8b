"""The phases of --requeue.

saving      Scripts that handle a signal have got it. No rank is stopped for another's end.
last call   Ranks still run shortly before the limit. They are ended when none writes a file.
after save  One parent on each host runs --after-save.
requeuing   The job is requeued, once its other steps with --requeue are done too.

A script without a handler stays in the running phase until the last call, as it may yet finish.
"""

from __future__ import annotations

from ...findings.catalogue import Finding
from .. import policy
from .. import record as records
from ..hook.facts_files import UNFINISHED_STATUS
from .messages import AFTER_SAVE, ASK, END, FINISH, SAVE, THOROUGH, WATCH_FILES, Order
from .state import (
    AFTER_SAVING,
    ASKING,
    LAST_CALL,
    NEVER,
    OVER,
    PREEMPTED,
    REQUEUING,
    RUNNING,
    SAVING,
    STOPPING,
    UP,
    Action,
    ExpectRequeue,
    Peer,
    Requeue,
    Save,
    Send,
    State,
    Step,
    announce,
    clock_time,
    evidence_of,
    say,
    to_all,
)

_SIGTERM = 15
_EXIT_TIME = 3.0  # for ranks to end after the last call, unless they write a file
_LEAST_AFTER_SAVE = 10.0  # even past the limit, since Slurm waits before it kills a job


def _lead(state: State) -> float:
    return policy.save_before(state.settings.save_before, state.limit.length)


def has_requeues(state: State) -> bool:
    """A requeue after a preemption is not counted, so it is always possible."""
    return state.settings.requeued < state.settings.requeues or state.limit.fate == PREEMPTED


def save_at(state: State) -> float:
    return state.limit.ends_at - _lead(state) if state.settings.requeues else NEVER


def _last_call(state: State) -> float:
    left = state.limit.ends_at - state.near_limit_since
    return policy.last_call(_lead(state), left, state.settings.has_after_save)


def _last_call_at(state: State) -> float:
    """With no requeue to make, the ranks can have all of their time."""
    return state.limit.ends_at - _last_call(state) if has_requeues(state) else NEVER


def _deadline(state: State) -> float:
    """When the job is requeued, whatever still runs."""
    if not has_requeues(state):
        return NEVER
    return state.limit.ends_at - policy.time_to_requeue(_last_call(state))


def _is_out_of_time(state: State) -> bool:
    """Then Slurm has signalled the ranks itself, and still the job is meant to go on."""
    return state.limit.fate in (PREEMPTED, records.TIME_LIMIT)


def _has_early_signal(state: State) -> bool:
    """Whether Slurm warns of the limit by itself, as after `#SBATCH --signal=TERM@300`."""
    window = policy.early_signal_window(_lead(state), state.limit.length)
    return not state.limit.fate and any(
        (peer.status.is_notice or peer.status.signal == _SIGTERM)
        and state.limit.ends_at - peer.signalled_at <= window
        for peer in state.peers.values()
    )


def _is_signalled(state: State) -> bool:
    return any(p.status.signal and not p.status.is_notice for p in state.peers.values())


def _is_ended_from_outside(state: State) -> bool:
    return _is_signalled(state) and not (_is_out_of_time(state) or _has_early_signal(state))


def _busy(state: State) -> dict[int, Peer]:
    return {n: p for n, p in state.peers.items() if p.link == UP and not p.status.is_done}


def is_due(state: State, now: float) -> bool:
    """Whether the saving phase begins. A failure that came first takes its usual course."""
    statuses = [peer.status for peer in state.peers.values()]
    if not state.settings.requeues or _is_ended_from_outside(state) or _has_finished(state):
        return False
    if _is_signalled(state) or _has_early_signal(state):
        return True
    if now < save_at(state) or not _busy(state) or any(s.has_failed for s in statuses):
        return False
    is_last_call = state.near_limit_since < NEVER and now >= _last_call_at(state)
    return is_last_call or any(status.can_save for status in statuses)


def _has_finished(state: State) -> bool:
    """Status 0 means finished only where no script has had a signal at which it may have left."""
    statuses = (peer.status for peer in state.peers.values())
    return all(s.is_done and not (s.status or s.may_have_saved) for s in statuses)


def while_running(state: State, now: float) -> tuple[State, list[Action], float]:
    """For a job that cannot be told to save. Also returns when to look again."""
    if now < save_at(state):
        return state._replace(near_limit_since=NEVER), [], save_at(state)
    actions: list[Action] = []
    if state.near_limit_since == NEVER:
        left = max(state.limit.ends_at - now, 0.0)
        text = f"time limit in {left:.0f} s: no rank handles a signal to save, so the ranks run on"
        state, actions = say(state._replace(near_limit_since=now), text, now)
    return state, actions, _last_call_at(state)


def begin_saving(state: State, now: float) -> Step:
    cause = "preemption" if state.limit.fate == PREEMPTED else "time limit"
    when = f"{cause} in {max(state.limit.ends_at - now, 0.0):.0f} s"
    actions: list[Action] = []
    if any(peer.status.signal for peer in state.peers.values()):
        state, actions = say(state, f"{when}: Slurm has signalled the ranks", now)
    elif any(peer.status.can_save for peer in state.peers.values()):
        state, actions = say(state, f"{when}: the ranks are told to save", now)
    if not _is_out_of_time(state):
        # Before the signal, since Lightning and submitit requeue the job in their handlers.
        is_ours_alone = state.settings.has_after_save or not has_requeues(state)
        actions.append(ExpectRequeue(forbids_others=is_ours_alone))
    delay = 0.0 if _is_out_of_time(state) else max(save_at(state) - now, 0.0)
    actions += to_all(state, Order(SAVE, state.attempt, seconds=delay))
    state = state._replace(near_limit_since=min(state.near_limit_since, now), is_round_open=False)
    return state._replace(phase=SAVING, since=now, told_at=now), actions


def saving(state: State, now: float) -> Step:
    if _is_ended_from_outside(state):
        return state._replace(phase=ASKING, since=now, wake_at=now), []
    if _has_finished(state):
        return state._replace(phase=RUNNING, since=now), []
    busy = _busy(state)
    if not busy or state.limit.fate == records.TIME_LIMIT:
        state, actions = _review(state, now)
        if state.phase == STOPPING:
            return state, actions
        took = f"the ranks have ended in {now - state.told_at:.0f} s"
        state, more = _close_attempt(state, "the time is up" if busy else took, now)
        return state, actions + more
    if now < _last_call_at(state):
        new = [n for n, peer in busy.items() if peer.status.has_failed and n not in state.said]
        state = state._replace(wake_at=_last_call_at(state), said=state.said.union(new))
        return state, [Send(n, Order(ASK, state.attempt, depth=THOROUGH)) for n in new]
    # For a third of the time that is left we wait out the short gaps between a save's files.
    order = Order(WATCH_FILES, state.attempt, seconds=(_files_deadline(state) - now) / 3)
    return state._replace(phase=LAST_CALL, since=now), [Send(n, order) for n in busy]


def _files_deadline(state: State) -> float:
    """Until when we wait for a file that is being written. --after-save needs time too."""
    kept = _last_call(state) / 2 if state.settings.has_after_save else 0.0
    return min(_deadline(state), state.limit.ends_at - kept)


def last_call(state: State, now: float) -> Step:
    busy, deadline = _busy(state), _files_deadline(state)
    if state.finish_ordered_at == NEVER and (not busy or _is_ended_from_outside(state)):
        return state._replace(phase=SAVING), []
    # A parent that has yet to look at its ranks' files counts as writing.
    is_writing = any(peer.status.writes != "" for peer in busy.values())
    is_late = now >= deadline or state.limit.fate == records.TIME_LIMIT
    actions: list[Action] = []
    if state.finish_ordered_at == NEVER:
        if is_writing and not is_late:
            return state._replace(wake_at=deadline), []
        state, actions = _review(state, now)
        if state.phase == STOPPING:
            return state, actions
        state = state._replace(finish_ordered_at=now)
        actions += [Send(number, Order(FINISH, state.attempt)) for number in busy]
    if not (is_writing or state.settings.has_after_save):
        deadline = min(deadline, state.finish_ordered_at + _EXIT_TIME)
    if busy and now < deadline and not is_late:
        return state._replace(wake_at=deadline), actions
    from . import decisions

    for found in decisions.cut_files(state, now):
        state, more = announce(state, found, now)
        actions += more
    state, more = _close_attempt(state, "ranks still ran at the last moment, and are ended", now)
    return state, actions + more


def _review(state: State, now: float) -> Step:
    """Say what went wrong in the save. If the script itself has failed, the job stops."""
    from . import decisions

    state, actions = decisions.review_save(state, now)
    if state.outcome:
        state = state._replace(phase=STOPPING, since=now, stop_at=now)
    return state, actions


def _close_attempt(state: State, what: str, now: float) -> Step:
    attempt = state.record.attempts[-1]._replace(
        ended=clock_time(state, now), end=records.TIME_LIMIT, status=UNFINISHED_STATUS
    )
    record = records.with_ranks(state.record, evidence_of(state, now), state.settings.epoch + now)
    return leave(state._replace(record=records.with_attempt(record, attempt)), what, now)


def leave(state: State, what: str, now: float) -> Step:
    """Go on to the requeue, by way of --after-save. `what` says why."""
    if not state.settings.has_after_save:
        return _requeue(state, what, now)
    state, actions = say(state, f"{what}: running --after-save", now)
    state = state._replace(phase=AFTER_SAVING, since=now)
    order = Order(AFTER_SAVE, state.attempt)
    return state, [*actions, *(Send(number, order) for number in _one_on_each_host(state))]


def _one_on_each_host(state: State) -> list[int]:
    reachable = [(p.status.host, n) for n, p in reversed(state.peers.items()) if p.link == UP]
    return list(dict(reachable).values())


def after_saving(state: State, now: float) -> Step:
    statuses = [state.peers[number].status for number in _one_on_each_host(state)]
    deadline = min(_deadline(state), state.limit.ends_at + _LEAST_AFTER_SAVE)
    if deadline < state.since:
        deadline = state.since + _LEAST_AFTER_SAVE
    if _is_ended_from_outside(state):
        statuses = []
    if now < deadline and any(status.after_save is None for status in statuses):
        return state._replace(wake_at=deadline), []
    problems: dict[str, list[str]] = {}
    for status in statuses:
        if status.after_save != "":
            problems.setdefault(status.after_save or "has not ended in time", []).append(
                status.host
            )
    actions: list[Action] = []
    for problem, hosts in problems.items():
        evidence = f"the command of --after-save {problem} on {', '.join(hosts[:5])}"
        fix = "see its output above; if it needs more time, raise --save-before"
        state, more = announce(state, Finding("cannot-save", evidence, fix, tuple(hosts)), now)
        actions += more
    state, more = _requeue(state, f"--after-save took {now - state.since:.0f} s", now)
    return state, actions + more


def _requeue(state: State, what: str, now: float) -> Step:
    """The record is completed before the requeue, which ends us too."""
    settings, is_counted = state.settings, state.limit.fate != PREEMPTED
    if not has_requeues(state):
        text = f"{what}; the job is unfinished, and has used up --requeue {settings.requeues}"
        return _over(*say(_with_end(state, records.TIME_LIMIT, now), text, now))
    count = f"requeue {settings.requeued + 1} of at most {settings.requeues}"
    if not is_counted:
        count = "a requeue for the preemption, which is not counted"
    text = f"{what}: {count}"
    state, actions = say(_with_end(state, records.REQUEUED, now), text, now)
    requeue = Requeue(_deadline(state), is_counted)
    return state._replace(phase=REQUEUING, since=now, wake_at=NEVER), [*actions, requeue]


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
