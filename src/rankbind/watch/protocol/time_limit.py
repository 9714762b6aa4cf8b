"""The phases of --requeue.

saving      Scripts that handle a signal have got it. No rank is stopped for another's end.
last call   Ranks still run shortly before the limit. They are ended when none writes a file.
after save  One parent on each host runs --after-save.
requeuing   The job is requeued, once its other steps with --requeue are done too.

A script without a handler stays in the running phase until the last call, as it may yet finish.
"""

from __future__ import annotations

from ...findings.catalogue import Finding
from .. import record as records
from ..hook.facts import UNFINISHED_STATUS
from . import Phase
from .messages import AFTER_SAVE, ASK, FINISH, SAVE, THOROUGH, WATCH_FILES
from .state import NEVER, PREEMPTED, UP, ExpectRequeue, Requeue, State

_SIGTERM = 15
# In seconds before the limit.
_SAVE_BEFORE, _LAST_CALL, _TIME_TO_REQUEUE, _EARLIEST_SIGNAL = 300.0, 30.0, 5.0, 1800.0
_EXIT_TIME = 3.0  # for ranks to end after the last call, unless they write a file
_LEAST_AFTER_SAVE = 10.0  # even past the limit, since Slurm waits before it kills a job


def _save_before(state: State) -> float:
    return state.settings.save_before or min(_SAVE_BEFORE, state.limit.length / 2)


def has_requeues(state: State) -> bool:
    """A requeue after a preemption is not counted, so it is always possible."""
    return state.settings.requeued < state.settings.requeues or state.limit.fate == PREEMPTED


def save_at(state: State) -> float:
    return state.limit.ends_at - _save_before(state) if state.settings.requeues else NEVER


def _last_call(state: State) -> float:
    """How long before the limit we begin to end the ranks that still run."""
    # Less than --save-before is left if the step started late or the limit was shortened.
    left = min(_save_before(state), max(state.limit.ends_at - state.near_limit_since, 0.0))
    return left / 2 if state.settings.has_after_save else min(_LAST_CALL, left / 4)


def _last_call_at(state: State) -> float:
    """With no requeue to make, the ranks can have all of their time."""
    return state.limit.ends_at - _last_call(state) if has_requeues(state) else NEVER


def _deadline(state: State) -> float:
    """When the job is requeued, whatever still runs."""
    before = min(_TIME_TO_REQUEUE, _last_call(state) / 6)
    return state.limit.ends_at - before if has_requeues(state) else NEVER


def _files_deadline(state: State) -> float:
    """Until when we wait for a file that is being written. --after-save needs time too."""
    kept = _last_call(state) / 2 if state.settings.has_after_save else 0.0
    return min(_deadline(state), state.limit.ends_at - kept)


def _is_out_of_time(state: State) -> bool:
    """Then Slurm has signalled the ranks itself, and still the job is meant to go on."""
    return state.limit.fate in (PREEMPTED, records.TIME_LIMIT)


def _has_early_signal(state: State) -> bool:
    """Whether Slurm warns of the limit by itself, as after `#SBATCH --signal=TERM@300`.

    Slurm does not show that setting, and may send its signal a minute early. So we take any
    signal that comes near enough to the limit for such a warning.
    """
    window = max(_save_before(state), _SAVE_BEFORE, min(state.limit.length / 2, _EARLIEST_SIGNAL))
    return not state.limit.fate and any(
        (peer.status.is_notice or peer.status.signal == _SIGTERM)
        and state.limit.ends_at - peer.signalled_at <= window + 60.0
        for peer in state.peers.values()
    )


def _is_ended_from_outside(state: State) -> bool:
    return state.is_signalled and not (_is_out_of_time(state) or _has_early_signal(state))


def _has_finished(state: State) -> bool:
    """Status 0 means finished only where no script has had a signal at which it may have left."""
    return all(s.is_done and not (s.status or s.may_have_saved) for s in state.statuses)


def is_due(state: State) -> bool:
    """Whether the saving phase begins. A failure that came first takes its usual course."""
    if not state.settings.requeues or _is_ended_from_outside(state) or _has_finished(state):
        return False
    if state.is_signalled or _has_early_signal(state):
        return True
    if state.now < save_at(state) or not state.busy or state.has_failed:
        return False
    is_last_call = state.near_limit_since < NEVER and state.now >= _last_call_at(state)
    return is_last_call or any(status.can_save for status in state.statuses)


def while_running(state: State) -> float:
    """For a job that cannot be told to save. Returns when to look again."""
    if state.now < save_at(state):
        state.near_limit_since = NEVER
        return save_at(state)
    if state.near_limit_since == NEVER:
        state.near_limit_since = state.now
        state.say(f"{_time_left(state)}: no rank handles a signal to save, so the ranks run on")
    return _last_call_at(state)


def _time_left(state: State) -> str:
    cause = "preemption" if state.limit.fate == PREEMPTED else "time limit"
    return f"{cause} in {max(state.limit.ends_at - state.now, 0.0):.0f} s"


def begin_saving(state: State) -> None:
    if any(status.signal for status in state.statuses):
        state.say(f"{_time_left(state)}: Slurm has signalled the ranks")
    elif any(status.can_save for status in state.statuses):
        state.say(f"{_time_left(state)}: the ranks are told to save")
    delay = 0.0
    if not _is_out_of_time(state):
        delay = max(save_at(state) - state.now, 0.0)
        # Before the signal, since Lightning and submitit requeue the job in their handlers.
        is_ours_alone = state.settings.has_after_save or not has_requeues(state)
        state.actions.append(ExpectRequeue(forbids_others=is_ours_alone))
    state.send(state.peers, SAVE, seconds=delay)
    state.near_limit_since = min(state.near_limit_since, state.now)
    state.is_round_open, state.told_at = False, state.now
    state.enter(Phase.SAVING)


def saving(state: State) -> None:
    now, busy = state.now, state.busy
    if _is_ended_from_outside(state):
        state.enter(Phase.ASKING, now)
    elif _has_finished(state):
        state.enter(Phase.RUNNING)
    elif not busy or state.limit.fate == records.TIME_LIMIT:
        if not _has_failed_to_save(state):
            took = f"the ranks have ended in {now - state.told_at:.0f} s"
            _close_attempt(state, "the time is up" if busy else took)
    elif now < _last_call_at(state):
        new = [n for n, peer in busy.items() if peer.status.has_failed and n not in state.said]
        state.wake_at, state.said = _last_call_at(state), state.said.union(new)
        state.send(new, ASK, depth=THOROUGH)
    else:
        # For a third of the time that is left we wait out the short gaps between a save's files.
        state.send(busy, WATCH_FILES, seconds=(_files_deadline(state) - now) / 3)
        state.enter(Phase.LAST_CALL)


def last_call(state: State) -> None:
    from . import decisions

    busy, deadline = state.busy, _files_deadline(state)
    # A parent that has yet to look at its ranks' files counts as writing.
    is_writing = any(peer.status.writes != "" for peer in busy.values())
    is_late = state.now >= deadline or state.limit.fate == records.TIME_LIMIT
    state.wake_at = deadline
    if state.finish_ordered_at == NEVER:
        if not busy or _is_ended_from_outside(state):
            state.enter(Phase.SAVING)
            return
        if (is_writing and not is_late) or _has_failed_to_save(state):
            return
        state.finish_ordered_at = state.now
        state.send(busy, FINISH)
    if not (is_writing or state.settings.has_after_save):
        state.wake_at = min(deadline, state.finish_ordered_at + _EXIT_TIME)
    if not busy or is_late or state.now >= state.wake_at:
        decisions.announce_cut_file(state)
        _close_attempt(state, "ranks still ran at the last moment, and are ended")


def _has_failed_to_save(state: State) -> bool:
    """Say what went wrong in the save. If the script itself has failed, begin to stop the job."""
    from . import decisions

    decisions.review_save(state)
    if state.outcome:
        state.stop_at = state.now
        state.enter(Phase.STOPPING)
    return state.phase == Phase.STOPPING


def _close_attempt(state: State, what: str) -> None:
    state.note_ranks(state.evidence())
    state.note_attempts_end(records.TIME_LIMIT, UNFINISHED_STATUS)
    leave(state, what)


def leave(state: State, what: str) -> None:
    """Go on to the requeue, by way of --after-save. `what` says why."""
    if state.settings.has_after_save:
        state.say(f"{what}: running --after-save")
        state.send(_one_on_each_host(state), AFTER_SAVE)
        state.enter(Phase.AFTER_SAVING)
    else:
        _requeue(state, what)


def _one_on_each_host(state: State) -> list[int]:
    reachable = [(p.status.host, n) for n, p in reversed(state.peers.items()) if p.link == UP]
    return list(dict(reachable).values())


def after_saving(state: State) -> None:
    awaited = [] if _is_ended_from_outside(state) else _one_on_each_host(state)
    statuses = [state.peers[number].status for number in awaited]
    deadline = min(_deadline(state), state.limit.ends_at + _LEAST_AFTER_SAVE)
    state.wake_at = deadline if deadline >= state.since else state.since + _LEAST_AFTER_SAVE
    if state.now < state.wake_at and any(status.after_save is None for status in statuses):
        return
    problems: dict[str, list[str]] = {}
    for status in statuses:
        problem = "has not ended in time" if status.after_save is None else status.after_save
        if problem:
            problems.setdefault(problem, []).append(status.host)
    for problem, hosts in problems.items():
        evidence = f"the command of --after-save {problem} on {', '.join(hosts[:5])}"
        fix = "see its output above; if it needs more time, raise --save-before"
        state.announce(Finding("cannot-save", evidence, fix, tuple(hosts)))
    _requeue(state, f"--after-save took {state.now - state.since:.0f} s")


def _requeue(state: State, what: str) -> None:
    """The record is completed before the requeue, which ends us too."""
    settings, is_counted = state.settings, state.limit.fate != PREEMPTED
    if not has_requeues(state):
        text = f"{what}; the job is unfinished, and has used up --requeue {settings.requeues}"
        _end_without_requeue(state, records.TIME_LIMIT, text)
        return
    count = f"requeue {settings.requeued + 1} of at most {settings.requeues}"
    if not is_counted:
        count = "a requeue for the preemption, which is not counted"
    state.note_jobs_end(records.REQUEUED, UNFINISHED_STATUS)
    state.say(f"{what}: {count}")
    state.actions.append(Requeue(_deadline(state), is_counted))
    state.enter(Phase.REQUEUING)


def requeuing(state: State) -> None:
    if state.limit.fate == records.REQUEUED:
        state.dismiss(UNFINISHED_STATUS)
    elif state.limit.fate == records.CANCELLED:
        text = "the job has been cancelled, so it is not requeued"
        _end_without_requeue(state, records.CANCELLED, text)
    elif state.limit.refusal:
        text = f"error: the job is not requeued: {state.limit.refusal}. Fix: submit it again."
        _end_without_requeue(state, records.TIME_LIMIT, text)


def _end_without_requeue(state: State, end: str, text: str) -> None:
    state.note_jobs_end(end, UNFINISHED_STATUS)
    state.say(text)
    state.dismiss(UNFINISHED_STATUS)
