"""What the leader says about saving and resuming, each thing once."""

from __future__ import annotations

from ...base.text import signal_name
from .. import time_split
from ..judge import Job, saving
from .state import Action, NoteTraining, State, Step, announce

_FIRST_STEPS = 3  # by which a script has installed its handlers and loaded its checkpoint


def with_training(state: State, job: Job, now: float) -> Step:
    """Note when the job made its first step, for the attempts after this one."""
    splits = time_split.of_ranks(job.ranks).values()
    if state.trained_since is not None or not splits:
        return state, []
    ago = max(s.loader + s.other_ranks + s.gc + s.own + s.since_last_step for s in splits)
    since = state.settings.epoch + now - ago
    actions: list[Action] = [NoteTraining(since)] if state.settings.requeues else []
    return state._replace(trained_since=since), actions


def while_running(state: State, job: Job, now: float) -> Step:
    state, actions = with_training(state, job, now)
    steps = max((split.steps for split in time_split.of_ranks(job.ranks).values()), default=0)
    for notice in (_not_resumed, _no_handler) if steps >= _FIRST_STEPS else ():
        state, more = notice(state, job, now)
        actions += more
    return state, actions


def _not_resumed(state: State, job: Job, now: float) -> Step:
    since = state.trained_since
    if since is None or not state.should_resume:
        return state, []
    state, found = state._replace(should_resume=False), saving.not_resumed(job, since)
    if not found or found.code in state.said:
        return state, []
    return announce(state._replace(said=state.said | {found.code}), found, now)


def _no_handler(state: State, job: Job, now: float) -> Step:
    peers = state.peers.values()
    if not state.settings.requeues or "cannot-save" in state.said:
        return state, []
    if any(peer.status.can_save for peer in peers):
        # Frameworks remove their handlers when training ends, which is no cause for a warning.
        return state._replace(said=state.said | {"cannot-save"}), []
    if any(not rank.is_alive or rank.finished for rank in job.ranks):
        return state, []
    chosen = state.settings.save_signal
    found = saving.no_handler(job, signal_name(chosen) if chosen else "SIGUSR1 or SIGTERM")
    return announce(state._replace(said=state.said | {found.code}), found, now)
