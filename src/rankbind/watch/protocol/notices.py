"""What the leader says while a job goes on: each thing once, and again only if it has changed."""

from __future__ import annotations

import os

from ...findings.catalogue import SLOWDOWNS, Finding
from .. import judge
from .. import record as records
from ..evidence import LOST, SILENT
from ..judge import Job, stalls, wording
from .state import CLOSED, DOWN, Action, Save, Stall, State, Step, announce, is_blind, say

_SURE_AFTER = 15.0  # seconds of steps, before a slowdown is said during the run
_LONGEST_PAUSE = 60.0  # between two looks at a healthy job
_SECONDS_PER_RANK = 0.01  # gives the shortest pause, so that a large job's leader stays idle


def while_running(state: State, job: Job, now: float) -> Step:
    actions: list[Action] = [Save()]
    for notice in (_lost_hosts, _stall, _remarks, _slowdown):
        state, more = notice(state, job, now)
        actions += more
    return state._replace(look_at=now + _pause(state, job, now)), actions


def at_the_end(state: State, job: Job, now: float) -> Step:
    """What is left to say at the end of a job in which no rank has failed."""
    state, actions = _remarks(state, job, now)
    found = None if "split-job" in state.said else judge.slowdown(job)
    if found is None:
        return state, actions
    # The whole run knows better than its first minutes did, so its finding replaces theirs.
    record = state.record
    earlier = [f for f in record.findings if f.code in SLOWDOWNS and f.attempt == state.attempt]
    for code in SLOWDOWNS:
        record = records.without_finding(record, code, state.attempt)
    if said := next((f for f in earlier if (f.code, f.ranks) == (found.code, found.ranks)), None):
        found = found._replace(at=said.at, attempt=said.attempt)
        return state._replace(record=records.with_finding(record, found)), [*actions, Save()]
    state, more = announce(state._replace(record=record), found, now)
    return state, actions + more


def _pause(state: State, job: Job, now: float) -> float:
    least = job.size * _SECONDS_PER_RANK
    usual = max(min((now - state.began) / 2, _LONGEST_PAUSE), 2.0, least)
    if "stalled" not in state.alarms:
        return usual
    if any(rank.is_incomplete for rank in job.ranks):
        return max(0.2, least / 10)
    # Come back when the ranks that still get on could have stalled too.
    limits = (job.stall, state.settings.hang_timeout or 0.0)
    left = [limit - job.stalled_for for limit in limits if limit > job.stalled_for]
    return max(min([*left, max(job.stall / 2, 2.0)]), 0.5, least / 10)


def has_new_loss(state: State) -> bool:
    return any(
        peer.link == CLOSED and not peer.status.is_done and (CLOSED, number) not in state.said
        for number, peer in state.peers.items()
    )


def said_verdict(state: State) -> Finding | None:
    """The verdict that has already been announced for the present stall, if any."""
    if state.stall and state.stall.is_said:
        return state.stall.finding
    lost = (f for f in state.record.findings if (f.code, f.attempt) == ("host-lost", state.attempt))
    return next(lost, None)


def _lost_hosts(state: State, job: Job, now: float) -> Step:
    """A lost connection ends nothing. One that has only been silent may come back."""
    links = {alarm for alarm in state.alarms if isinstance(alarm, tuple)}
    known = {said for said in state.said if isinstance(said, tuple) and said[0] in (DOWN, CLOSED)}
    state, actions = state._replace(said=state.said - known | links), list[Action]()
    were_down = {number for link, number in known if link == DOWN}
    if back := were_down - {number for _, number in links}:
        hosts = ", ".join(sorted({state.peers[number].status.host for number in back}))
        if back == were_down:
            record = records.without_finding(state.record, "host-lost", state.attempt)
            state = state._replace(record=record, stall=None)
        state, actions = say(state, f"{hosts} is not lost after all: it answers again", now)
    new = [(link, state.peers[n].status) for link, n in links - known if n not in were_down]
    numbers = {rank for _, status in new for rank in status.ranks}
    gone = [rank for rank in job.ranks if rank.state == LOST and rank.rank in numbers]
    if gone and any(link == DOWN for link, _ in new):
        found = stalls.about_lost(gone, job)
        goes_on = "The job goes on, in case it comes back."
        state, more = announce(state, found._replace(details=(*found.details, goes_on)), now)
    elif new:
        where = wording.who(gone) if gone else new[0][1].host
        text = f"warning: lost the connection to the parent of {where}; no rank has failed, "
        state, more = say(state, f"{text}so the job runs on unwatched", now)
    else:
        more = []
    return state, actions + more


def _stall(state: State, job: Job, now: float) -> Step:
    if "stalled" not in state.alarms:
        return _stall_is_over(state, now)
    if any(rank.is_incomplete for rank in job.ranks):
        return state, []
    found, stall = judge.verdict(job), state.stall
    if found is None and job.alive and max(r.stalled for r in job.alive) < job.stall:
        return _stall_is_over(state, now)
    if found is None or (found.code == "all-stuck" and not job.waiters):
        return state, []  # some ranks get on, or the whole job is suspended
    lasted = max((max(rank.stalled, rank.spun) for rank in job.alive), default=0.0)
    if stall is None or (stall.finding.code, stall.finding.ranks) != (found.code, found.ranks):
        kind = found.code, found.ranks, os.path.basename(found.file or ""), _function(found, job)
        said = said_verdict(state)
        is_said = bool(said and said.code == found.code == "host-lost")
        stall = Stall(found, kind, now - lasted, is_said)
    stall = stall._replace(finding=found._replace(at=stall.finding.at, attempt=state.attempt))
    # A pause that comes again, such as a checkpoint, is said again only if it takes much longer.
    usual = dict(state.pauses).get(stall.kind)
    is_due = usual is None or lasted > 2 * usual + state.settings.stall
    limit = state.settings.hang_timeout
    ends_soon = limit is not None and job.stalled_for > 0 and limit <= state.settings.stall
    may_be_lost = not found.ranks and any(rank.state == SILENT for rank in job.awaited)
    if stall.is_said or may_be_lost or not is_due or (ends_soon and job.is_stalled):
        return state._replace(stall=stall), []
    state, actions = announce(state, found, now)
    return state._replace(
        stall=stall._replace(finding=state.record.findings[-1], is_said=True)
    ), actions


def _function(found: Finding, job: Job) -> str:
    frames = (frame for rank in job.alive for frame in rank.stack)
    return next((f.function for f in frames if (f.file, f.line) == (found.file, found.line)), "")


def _stall_is_over(state: State, now: float) -> Step:
    stall = state.stall
    if stall is None:
        return state, []
    lasted, pauses = now - stall.began, dict(state.pauses)
    pauses[stall.kind] = max(pauses.get(stall.kind, 0.0), lasted)
    state = state._replace(stall=None, pauses=tuple(pauses.items())[-100:])
    if not stall.is_said or stall.finding.code == "host-lost":
        return state, []
    subject = wording.name_ranks(stall.finding.ranks) if stall.finding.ranks else "the job"
    return say(state, f"{subject} went on after about {lasted:.0f} s", now)


def _remarks(state: State, job: Job, now: float) -> Step:
    ranks = [r if is_blind(state, r, now) else r._replace(blind="") for r in job.ranks]
    actions: list[Action] = []
    for found in judge.remarks(Job(ranks, job.size)) if state.settings.watches else ():
        if found.code not in state.said:
            state, more = announce(state._replace(said=state.said | {found.code}), found, now)
            actions += more
    return state, actions


def _slowdown(state: State, job: Job, now: float) -> Step:
    """Announce a slowdown once two looks in a row have found it, over enough steps."""
    stepped = max((rank.pace.windows[-1].seconds for rank in job.ranks if rank.pace), default=0.0)
    if state.alarms or "split-job" in state.said or stepped < _SURE_AFTER / 2:
        return state, []
    found = judge.slowdown(job)
    kind = found and (found.code, found.ranks)
    is_sure = kind == state.suspected and stepped >= _SURE_AFTER
    state = state._replace(suspected=kind)
    if not found or not is_sure or kind in state.said:
        return state, []
    return announce(state._replace(said=state.said | {kind}), found, now)
