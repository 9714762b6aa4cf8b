"""Turns one round of evidence into what the leader reports, and whether the attempt ends.

Only three facts end an attempt: a rank's failure, a signal, and --hang-timeout.
"""

from __future__ import annotations

import os

from ...base.errors import shell_status
from ...base.text import signal_name
from ...findings.catalogue import Finding
from .. import judge, stacks
from .. import record as records
from ..evidence import HOOK, LOST, RUNNING, SILENT, Evidence
from ..judge import Job, failures, saving
from ..judge.job import is_own_fault
from . import Phase, notices
from .state import NEVER, OUTAGE, Outcome, Stall, State

_HUNG_STATUS = 124
_EVIDENCE_TIMEOUT = 10.0  # how long after a failure we wait for evidence that is still to come
_HEALTH_TIMEOUT = 4.0  # the same for a check of the devices
_LOSS_TIMEOUT = 3.0  # after a parent's connection closes, for other ranks to show any effect
_SIGNAL_MARGIN = 0.1  # a launcher may signal a rank just before its parent
# Exceptions that a server or a file system causes, and that may go away after a pause.
_TRANSIENT_ERRORS = frozenset({
    "ConnectionError", "ConnectionRefusedError", "ConnectionResetError", "ConnectionAbortedError",
    "ConnectError", "ConnectTimeout", "ReadTimeout", "Timeout", "TimeoutError", "HTTPError",
    "HfHubHTTPError", "URLError", "gaierror", "OSError", "DistNetworkError", "DistStoreError",
})  # fmt: skip
_CAUSES = {
    records.CANCELLED: "from the scheduler or the user",
    records.TIME_LIMIT: "at the time limit",
    records.REQUEUED: "for a requeue",
}


def _job(state: State) -> Job:
    settings, ranks = state.settings, state.evidence()
    option = "--hang-timeout" if settings.stall == settings.hang_timeout else "--stall"
    if not settings.watches:  # no hook was loaded, so its absence needs no explanation
        ranks = [rank._replace(blind="") for rank in ranks]
    return Job(ranks, settings.size, settings.stall, option)


def decide(state: State) -> bool:
    """False if the leader must ask again. If the attempt ends, the state gets an outcome."""
    job, age = _job(state), state.now - state.since
    outcome = _from_outside(state, job)
    if outcome is None and state.has_failed:
        outcome = _failure(state, job, age)
        if outcome is None:
            return False
    elif outcome is None and notices.has_new_loss(state) and age < _LOSS_TIMEOUT:
        return False
    state.note_ranks(job.ranks)
    notices.saving_and_resuming(state, job)
    if outcome is None:
        notices.while_running(state, job)
        outcome = _hang(state, job)
    elif outcome.is_from_outside:
        notices.at_the_end(state, job)
    if outcome:
        _note_outcome(state, outcome, job)
    return True


def review(state: State) -> None:
    """Say what there is to say about a job whose ranks have all ended by themselves."""
    job = _job(state)
    notices.saving_and_resuming(state, job)
    notices.at_the_end(state, job)
    if state.first_status:
        # A rank has crashed after its script had ended. The training is done, so nothing restarts.
        found = notices.verdict(state, job) or _command_failed(state)
        state.outcome = Outcome(records.FAILED, _status(state, job), found)


def review_save(state: State) -> None:
    """Report a save that has failed or hung. The state gets an outcome if the job has failed.

    That is so only if the script has raised. Any other end may be its answer to the signal.
    """
    job, now = _job(state), state.now
    was_told = any(status.was_told for status in state.statuses)
    refused = [rank for rank in job.failed if was_told and _could_not_requeue(rank)]
    if faulty := [rank for rank in job.failed if is_own_fault(rank) and rank not in refused]:
        # An exit with a bare status is only an answer to the signal, even if it came first.
        answers = {rank.rank for rank in job.failed} - {rank.rank for rank in faulty}
        job = Job((r for r in job.ranks if r.rank not in answers), job.size, job.stall, job.option)
        cause = notices.verdict(state, job) or _command_failed(state)
        state.announce(cause)
        if was_told:
            state.announce(saving.failed_save(cause))
        # Slurm's own signal also kills loader workers, at which a healthy script raises.
        signals = [peer.signalled_at for peer in state.peers.values() if peer.status.signal]
        signalled_at = min(signals, default=NEVER)
        if any(r.error and now - (r.ago or 0) < signalled_at - _SIGNAL_MARGIN for r in faulty):
            remark = "the job has failed, so it is not requeued"
            state.outcome = Outcome(records.FAILED, _status(state, job), remark=remark)
    elif was_told and state.phase == Phase.LAST_CALL and not refused:
        seconds, is_writing = now - state.told_at, any(status.writes for status in state.statuses)
        if not is_writing and (hung := saving.hung_save(job, seconds)):
            if job.waiters and (usual := judge.verdict(Job(job.ranks, job.size, seconds / 2))):
                state.announce(usual)
            state.announce(hung)
    state.note_ranks(job.ranks)


def _could_not_requeue(rank: Evidence) -> bool:
    """submitit saves, runs `scontrol requeue`, and raises if we have forbidden that for now."""
    error = rank.error
    return bool(error and error.kind.endswith("CalledProcessError") and "scontrol" in error.message)


def announce_cut_file(state: State) -> None:
    """Report the first parent whose ranks still write a file when no time is left."""
    job = _job(state)
    for status in state.statuses:
        ranks = [rank for rank in job.ranks if rank.rank in status.ranks]
        if status.writes and not status.is_done and ranks:
            state.announce(saving.cut_file(ranks, status.writes))
            return


def _note_outcome(state: State, outcome: Outcome, job: Job) -> None:
    """Also record what the restart policy needs to know of this attempt."""
    error = failures.first_to_fail(job)[0].error if job.failed else None
    attempt = state.record.attempts[-1]._replace(
        failure=_failure_and_place(job, state.stall if outcome.end == records.HUNG else None),
        may_pass=bool(error and error.kind.rpartition(".")[2] in _TRANSIENT_ERRORS),
        has_trained=any(rank.pace for rank in job.ranks),
    )
    state.outcome, state.record = outcome, records.with_attempt(state.record, attempt)


def _failure_and_place(job: Job, stall: Stall | None) -> str:
    """Such as "ValueError, at data.py:88". An exception's message may differ in each attempt."""
    if stall:
        found = stall.finding
        return f"{found.code}, at {os.path.basename(found.file)}:{found.line}" if found.file else ""
    if not job.failed:
        return ""
    first = failures.first_to_fail(job)[0]
    what = first.error.kind if first.error else f"status {shell_status(first.status)}"
    stack = first.error.stack if first.error else first.stack if first.exact else ()
    if frame := stacks.own_frame(stack):
        return f"{what}, at {stacks.where(frame)}"
    # Python has run no line, as when the script is missing or cannot be compiled.
    has_not_begun = first.source == HOOK and not (stack or first.stack) and (first.status or 0) >= 0
    return f"{what}, at the start" if has_not_begun else ""


def _from_outside(state: State, job: Job) -> Outcome | None:
    """The outcome if the scheduler or the user has ended the job with a signal."""
    told = [peer for peer in state.peers.values() if peer.status.signal]
    ending = [peer for peer in told if not peer.status.is_notice]
    faulty = [rank for rank in job.ranks if is_own_fault(rank)]
    if not ending and not (told and state.has_failed and not faulty):
        return None
    first = min(ending or told, key=lambda peer: peer.signalled_at)
    since = state.now - first.signalled_at
    earlier = {r.rank for r in faulty if (r.ago or 0) > since + (_SIGNAL_MARGIN if r.error else 0)}
    # If a rank failed before the signal, the launcher has only reacted to that, as at MPI_Abort.
    if earlier and job.failed and failures.first_to_fail(job)[0].rank in earlier:
        found = notices.verdict(state, job)
        assert found
        return _ended_by(found, job, _status(state, job))._replace(may_restart=False)
    number = first.status.signal or 0
    end = state.limit.fate if state.limit.fate in _CAUSES else records.CANCELLED
    remark = f"{signal_name(number)} {_CAUSES[end]} ends the job"
    if state.stall:
        remark += ", which had stalled"
    elif all(rank.source == HOOK for rank in job.ranks):
        remark += "; no rank is at fault"
    else:
        remark += "; no rank was seen to fail"
    return Outcome(end, 128 + number, remark=remark, is_from_outside=True)


def _failure(state: State, job: Job, age: float) -> Outcome | None:
    """None while evidence that is still to come may change the verdict."""
    settings = state.settings
    grace = 0.5 if state.attempt < settings.max_restarts else 1.0
    found = notices.verdict(state, job) if job.failed or job.victims else None
    is_settled = not found or failures.is_settled(job, found, grace if settings.watches else 0.2)
    if age < _HEALTH_TIMEOUT and any(rank.health.is_pending for rank in job.ranks):
        is_settled = False  # a device may have failed just before the rank
    timeout = _EVIDENCE_TIMEOUT
    if any(rank.state == SILENT for rank in job.ranks) and not any(map(is_own_fault, job.failed)):
        is_settled, timeout = False, OUTAGE + _EVIDENCE_TIMEOUT  # its host may turn out to be lost
    if not is_settled and age < timeout:
        return None
    outcome = _ended_by(found or _command_failed(state), job, _status(state, job))
    said = notices.said_verdict(state)
    if not (said and found):
        return outcome
    if (said.code, said.ranks) != (found.code, found.ranks) and not _is_vague(found):
        return outcome
    # The waiting ranks have timed out on a stall that was reported, so it is not repeated.
    remark = f"error: the job has failed after that stall: {said.evidence}"
    if found.code == said.code and found.fix != said.fix:
        # More is known now, so the new finding takes the old one's place in the record.
        remark += f". Fix: {found.fix}."
        newer, earlier = found._replace(at=said.at, attempt=said.attempt), state.record.findings
        findings = (newer if (f.at, f.code) == (said.at, said.code) else f for f in earlier)
        state.record = state.record._replace(findings=tuple(findings))
    return outcome._replace(finding=None, remark=remark, summary="")


def _is_vague(found: Finding) -> bool:
    return not (found.ranks or found.file) and found.code in ("all-stuck", "rank-failed")


def _status(state: State, job: Job) -> int:
    if job.failed or any(rank.status for rank in job.ranks):
        return failures.exit_status(job)
    return state.first_status or 1


def _command_failed(state: State) -> Finding:
    """The finding for a failed command that is no known rank, such as torchrun's agent."""
    failed = max(state.statuses, key=lambda s: bool(s.status))
    status = failed.status or 1
    how = f"exited with status {status}" if status > 0 else f"was killed by {signal_name(-status)}"
    evidence = f"the command {how} on {failed.host}, and no rank below it was seen to fail"
    return Finding("rank-failed", evidence, "see its own output for the reason")


def _ended_by(found: Finding, job: Job, status: int) -> Outcome:
    def is_ending_by_itself(rank: Evidence) -> bool:
        is_named = rank.rank in found.ranks or (not found.ranks and is_own_fault(rank))
        return rank.state == RUNNING and is_named and found.code == "rank-failed"

    spared = frozenset(rank.rank for rank in job.ranks if is_ending_by_itself(rank))
    return Outcome(
        records.FAILED, status, found, summary=found.evidence, spared=spared, may_restart=True
    )


def _hang(state: State, job: Job) -> Outcome | None:
    limit = state.settings.hang_timeout
    if limit is None or job.stalled_for < limit or not state.stall:
        return None
    found, why = state.stall.finding, f"no progress for {limit:g} s (--hang-timeout)"
    may_restart = not any(rank.state == LOST for rank in job.ranks)
    outcome = Outcome(records.HUNG, _HUNG_STATUS, summary=found.evidence, may_restart=may_restart)
    if state.stall.is_said:
        return outcome._replace(remark=f"error: {why}, so the ranks are stopped: {found.evidence}")
    details = (*found.details, f"The ranks are stopped after {why}.")
    return outcome._replace(finding=found._replace(details=details))
