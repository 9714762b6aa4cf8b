"""What the leader says while a job goes on: each thing once, and again only if it has changed."""

from __future__ import annotations

import os

from ...base.text import signal_name
from ...findings.catalogue import SLOWDOWNS, Finding
from .. import judge, time_split
from .. import record as records
from ..evidence import LOST, SILENT
from ..judge import Job, saving, stalls, wording
from .state import CLOSED, DOWN, Save, Stall, State

_FIRST_STEPS = 3  # by which a script has installed its handlers and loaded its checkpoint
_SURE_AFTER = 15.0  # seconds of steps, before a slowdown is said during the run
_LONGEST_PAUSE = 60.0  # between two looks at a healthy job
_SECONDS_PER_RANK = 0.01  # gives the shortest pause, so that a large job's leader stays idle


def while_running(state: State, job: Job) -> None:
    state.actions.append(Save())
    for notice in (_lost_hosts, _stall, _remarks, _slowdown):
        notice(state, job)
    state.look_at = state.now + _pause(state, job)


def at_the_end(state: State, job: Job) -> None:
    """What is left to say at the end of a job in which no rank has failed."""
    _remarks(state, job)
    found = None if "split-job" in state.said else judge.slowdown(job)
    if found is None:
        return
    # The whole run knows better than its first minutes did, so its finding replaces theirs.
    key = state.attempt, found.code, found.ranks
    said = next((f for f in state.record.findings if (f.attempt, f.code, f.ranks) == key), None)
    for code in SLOWDOWNS:
        state.record = records.without_finding(state.record, code, state.attempt)
    if said:
        found = found._replace(at=said.at, attempt=said.attempt)
        state.record = records.with_finding(state.record, found)
        state.actions.append(Save())
    else:
        state.announce(found)


def _pause(state: State, job: Job) -> float:
    least = job.size * _SECONDS_PER_RANK
    if "stalled" not in state.alarms:
        return max(min((state.now - state.began) / 2, _LONGEST_PAUSE), 2.0, least)
    if any(rank.is_incomplete for rank in job.ranks):
        return max(0.2, least / 10)
    # Come back when the ranks that still get on could have stalled too.
    limits = (job.stall, state.settings.hang_timeout or 0.0)
    left = [limit - job.stalled_for for limit in limits if limit > job.stalled_for]
    return max(min([*left, max(job.stall / 2, 2.0)]), 0.5, least / 10)


def has_new_loss(state: State) -> bool:
    return any(link == CLOSED for _, link in state.losses.items() - state.reported_losses.items())


def verdict(state: State, job: Job) -> Finding | None:
    """The judge's verdict, except that a rank behind a silent link is not taken to be killed.

    The judge infers a kill if it knows of other ranks on the lost rank's host. But a killed
    parent's connection is closed, and after an outage a host's links come back one by one.
    """
    found = judge.verdict(job)
    if found and found.code == "rank-killed":
        silent = {r for p in state.peers.values() if p.link == DOWN for r in p.status.ranks}
        named = set(found.ranks)
        lost = [rank for rank in job.ranks if rank.state == LOST and rank.rank in named]
        if any(rank.rank in silent for rank in lost):
            return stalls.about_lost(lost, job)
    return found


def said_verdict(state: State) -> Finding | None:
    """The verdict that has already been announced for the present stall, if any."""
    return state.stall.finding if state.stall and state.stall.is_said else _said_loss(state)


def _said_loss(state: State) -> Finding | None:
    lost = (f for f in state.record.findings if (f.code, f.attempt) == ("host-lost", state.attempt))
    return next(lost, None)


def _said_stall(stall: Stall | None) -> Stall | None:
    """The stall that has been reported, leaving aside the loss of a host."""
    if stall and stall.finding.code == "host-lost":
        return stall.hides
    return stall if stall and stall.is_said else None


def _lost_hosts(state: State, job: Job) -> None:
    """A lost connection ends nothing. One that has only been silent may come back."""
    known, losses = state.reported_losses, state.losses
    state.reported_losses = losses
    were_down = {number for number, link in known.items() if link == DOWN}
    if back := were_down - losses.keys():
        hosts = ", ".join(sorted({state.peers[number].status.host for number in back}))
        if back == were_down:
            state.record = records.without_finding(state.record, "host-lost", state.attempt)
            state.stall = _said_stall(state.stall)
        state.say(f"{hosts} is not lost after all: it answers again")
    new = [state.peers[number] for number in losses if number not in known]
    numbers = {rank for peer in new for rank in peer.status.ranks}
    gone = [rank for rank in job.ranks if rank.state == LOST and rank.rank in numbers]
    if gone and any(peer.link == DOWN for peer in new):
        found = stalls.about_lost(gone, job)
        goes_on = "The job goes on, in case it comes back."
        state.announce(found._replace(details=(*found.details, goes_on)))
    elif new:
        where = wording.who(gone) if gone else new[0].status.host
        state.say(
            f"warning: lost the connection to the parent of {where}; no rank has failed, "
            "so the job runs on unwatched"
        )


def _stall(state: State, job: Job) -> None:
    if "stalled" not in state.alarms:
        _stall_is_over(state)
    elif any(rank.is_incomplete for rank in job.ranks):
        pass  # py-spy has yet to deliver a stack
    elif found := verdict(state, job):
        if found.code != "all-stuck" or job.waiters:  # otherwise the whole job may be suspended
            _stall_goes_on(state, job, found)
    elif job.alive and max(rank.stalled for rank in job.alive) < job.stall:
        _stall_is_over(state)


def _stall_goes_on(state: State, job: Job, found: Finding) -> None:
    stall, settings = state.stall, state.settings
    lasted = max((max(rank.stalled, rank.spun) for rank in job.alive), default=0.0)
    if stall is None or (stall.finding.code, stall.finding.ranks) != (found.code, found.ranks):
        kind = found.code, found.ranks, os.path.basename(found.file or ""), _function(found, job)
        stall = Stall(found, kind, state.now - lasted)
        if found.code == "host-lost":
            stall = stall._replace(is_said=bool(_said_loss(state)), hides=_said_stall(state.stall))
    state.stall = stall._replace(finding=found._replace(at=stall.finding.at, attempt=state.attempt))
    # A pause that comes again, such as a checkpoint, is said again only if it takes much longer.
    usual = state.pauses.get(stall.kind)
    is_due = usual is None or lasted > 2 * usual + settings.stall
    limit = settings.hang_timeout
    ends_soon = limit is not None and job.stalled_for > 0 and limit <= settings.stall
    may_be_lost = not found.ranks and any(rank.state == SILENT for rank in job.awaited)
    if is_due and not (stall.is_said or may_be_lost or (ends_soon and job.is_stalled)):
        state.announce(found)
        state.stall = stall._replace(finding=state.record.findings[-1], is_said=True)


def _function(found: Finding, job: Job) -> str:
    frames = (frame for rank in job.alive for frame in rank.stack)
    return next((f.function for f in frames if (f.file, f.line) == (found.file, found.line)), "")


def _stall_is_over(state: State) -> None:
    stall, state.stall = state.stall, None
    if stall is None:
        return
    lasted = state.now - stall.began
    pauses = state.pauses | {stall.kind: max(state.pauses.get(stall.kind, 0.0), lasted)}
    state.pauses = dict(list(pauses.items())[-100:])
    if said := _said_stall(stall):
        subject = wording.name_ranks(said.finding.ranks) if said.finding.ranks else "the job"
        state.say(f"{subject} went on after about {state.now - said.began:.0f} s")


def _remarks(state: State, job: Job) -> None:
    ranks = [r if state.is_blind(r) else r._replace(blind="") for r in job.ranks]
    for found in judge.remarks(Job(ranks, job.size)) if state.settings.watches else ():
        state.announce_once(found.code, found)


def _slowdown(state: State, job: Job) -> None:
    """Announce a slowdown once two looks in a row have found it, over enough steps."""
    stepped = max((rank.pace.windows[-1].seconds for rank in job.ranks if rank.pace), default=0.0)
    if state.alarms or "split-job" in state.said or stepped < _SURE_AFTER / 2:
        return
    found = judge.slowdown(job)
    kind = found and (found.code, found.ranks)
    if kind == state.suspected and stepped >= _SURE_AFTER:
        state.announce_once(kind, found)
    state.suspected = kind


def saving_and_resuming(state: State, job: Job) -> None:
    """After the first steps, say if the script has not resumed, or will not be able to save."""
    if all(split.steps < _FIRST_STEPS for split in time_split.of_ranks(job.ranks).values()):
        return
    if state.should_resume and state.trained_since is not None:
        state.should_resume = False
        state.announce_once("not-resumed", saving.not_resumed(job, state.trained_since))
    if any(status.can_save for status in state.statuses):
        # Frameworks remove their handlers when training ends, which is no cause for a warning.
        state.said |= {"cannot-save"}
    elif state.settings.requeues and all(r.is_alive and not r.finished for r in job.ranks):
        chosen = state.settings.save_signal
        signals = signal_name(chosen) if chosen else "SIGUSR1 or SIGTERM"
        state.announce_once("cannot-save", saving.no_handler(job, signals))
