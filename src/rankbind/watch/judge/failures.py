"""Rules for a job in which a rank has failed, and when their evidence is complete.

Ranks are classified first, and time only decides within a class, so no common clock is needed.
"""

from __future__ import annotations

import signal
from collections.abc import Sequence

from ...base.errors import shell_status
from ...base.text import signal_name
from ...findings.catalogue import Finding
from .. import stacks
from ..evidence import ENDED, NO_HOOK, NO_LIBRARY, NO_PYTHON, RUNNING, Error, Evidence, Frame
from . import memory, wording
from .job import CRASHES, Job, has_failed, is_own_fault, is_victim, without
from .wording import at, exception, finding, numbers, sentence, verb, who

# Seconds that a verdict waits for a culprit to show itself, or for ranks that still import.
_LONGEST_WAIT = 5.0
_HEARTBEAT = 1.5
_LATER_CALL = "CUDA reports errors at a later call, so find the line with CUDA_LAUNCH_BLOCKING=1"


def own_fault(job: Job) -> Finding | None:
    if not job.failed:
        return None
    first, alike = first_to_fail(job)
    everyone = len(alike) == job.size > 1
    # A bare status or a SIGTERM may as well be the answer to another rank's end.
    ambiguous = _is_bare(first) or (not first.error and first.status in (None, -signal.SIGTERM))
    culprits = [first] if ambiguous and not everyone else alike
    code, what, fix, stack = describe_fault(first, len(culprits) > 1)
    details = wording.callers(stack)
    if everyone and ambiguous:
        details.append(f"The first to end was {who([first])}.")
    details += _circumstances(first, job)
    if others := without(job.failed, culprits):
        errors = [rank.error for rank in others if rank.error]
        how = f"failed too, as with {exception(errors[0])}" if errors else "ended after that"
        details.append(sentence(f"{numbers(others)} {how}"))
    details += _innocent(job, verb(culprits, "it", "them"))
    subject = f"all {job.size} ranks" if everyone else who(culprits)
    return finding(code, f"{subject} {what}", fix, culprits, stack, details, blames=not everyone)


def first_to_fail(job: Job) -> tuple[Evidence, list[Evidence]]:
    """The rank that failed first, and all ranks that have failed in the same way."""
    first = max(job.failed, key=_lead)
    if _is_bare(first) and (behind := _one_behind(job)):
        return behind, [behind]
    return first, [rank for rank in job.failed if _manner(rank) == _manner(first)]


def _is_bare(rank: Evidence) -> bool:
    return not rank.error and (rank.status or 0) > 0


def _lead(rank: Evidence) -> float:
    """Seconds since it failed, plus a bonus for a kind of failure that is surely its own."""
    if rank.error:
        margin = 0.5
    elif rank.status in (None, -signal.SIGTERM):  # torchrun stops the other workers this way
        margin = -0.2
    elif rank.status == -signal.SIGABRT:  # NCCL's watchdog aborts a rank whose peer has ended
        margin = 0.0
    else:
        margin = 1.0 if (rank.status or 0) < 0 else 0.0
    return (rank.ago or 0.0) + margin


def _manner(rank: Evidence) -> object:
    if rank.error:
        return rank.error.kind, stacks.own_frame(rank.error.stack)
    # Of several aborts, all but the first may be its effects, so no two aborts count as alike.
    return rank.status, rank.rank if rank.status == -signal.SIGABRT and rank.world else None


def _one_behind(job: Job) -> Evidence | None:
    """Ranks that lose their connection have issued one collective more than the culprit."""

    def issued(rank: Evidence) -> int:
        return sum(group.calls for group in rank.groups) if rank.logs_calls else rank.progress

    counted = sorted(filter(issued, job.failed), key=issued)
    if len(counted) < max(len(job.failed), 2):
        return None
    lowest, second, highest = (issued(counted[index]) for index in (0, 1, -1))
    return counted[0] if lowest != second == highest else None


def describe_fault(rank: Evidence, several: bool) -> tuple[str, str, str, Sequence[Frame]]:
    """The code, what happened, the fix, and the stack."""
    if rank.error:
        return "rank-failed", _raised(rank.error), _fix_for(rank.error), rank.error.stack
    was = "were" if several else "was"
    where = at(rank.stack, rank.exact)
    if rank.status is None:
        return "rank-killed", f"{was} killed{where}", "see its agent's message", rank.stack
    if rank.status > 0:
        what = f"exited with status {rank.status}{where}"
        return "rank-failed", what, "see its own output for the reason", rank.stack
    what = f"{was} killed by {signal_name(-rank.status)}"
    fix = "look for the crash in native code that this line calls"
    if rank.out_of_memory:
        what += " when its cgroup ran out of memory"
        fix = "ask for more memory, or use less, such as with fewer loader workers"
    elif -rank.status == signal.SIGABRT and rank.device:
        fix = f"see its last output, since torch aborts a rank after a CUDA error. {_LATER_CALL}"
    elif -rank.status == signal.SIGABRT and rank.world:
        fix = "see its last output: NCCL and gloo abort a rank after an error of its own"
    elif -rank.status not in CRASHES or not rank.stack:
        fix = f"see the launcher's messages, and the kernel's log on {rank.host}"
    return "rank-killed", what + where, fix, rank.stack


def _raised(error: Error) -> str:
    worker = ", in a loader worker" if error.in_worker else ""
    return f"raised {exception(error)}{at(error.stack)}{worker}"


def _fix_for(error: Error) -> str:
    if error.kind.endswith("MemoryError") or "out of memory" in error.message:
        return "use less memory, as with smaller batches or by keeping less from step to step"
    if "is killed by signal: Killed" in error.message:  # torch's words about a loader worker
        return "the kernel kills a worker when memory runs out, so use less or ask for more"
    return _LATER_CALL if error.message.startswith("CUDA error") else "correct that error"


def _circumstances(first: Evidence, job: Job) -> list[str]:
    details = memory.recall(first)
    if first.is_alive and first.still > _HEARTBEAT and not first.has_raised:
        details.append("Its script has ended, but its process has not.")
    if first.blind in (NO_PYTHON, NO_HOOK):
        details.append("rankbind cannot see lines or hangs here, as its hook did not run.")
    elif first.blind == NO_LIBRARY and job.size > 1 and not first.starting:
        details.append("Without torch.distributed, rankbind cannot see who waits for whom.")
    if first.health.unchecked:
        details.append(f"Its devices were not checked: {first.health.unchecked}.")
    if first.log:
        details.append(f"Its output is in {first.log}.")
    return details


def _innocent(job: Job, to: str) -> list[str]:
    rest = [r for r in job.ranks if r.state == RUNNING and not (has_failed(r) or is_victim(r))]
    if not job.victims and not any(rank.world and rank.progress for rank in rest):
        return []  # they have no connection to lose
    ranks = [*job.victims, *rest]
    lost = f"only lost {verb(ranks, 'its', 'their')} connection to {to}"
    return [sentence(f"{numbers(ranks)} {lost}{', or had yet to notice' if rest else ''}")]


def blocked_clean_up(job: Job) -> Finding | None:
    """A rank has raised, but hangs in its clean-up, as in `finally: barrier()`."""
    if not job.is_held_up:
        return None
    handling = [rank for rank in job.alive if rank.held and not rank.held.from_peer]
    blocked = [rank for rank in handling if rank.closed or rank.waited]
    if not blocked or len(handling) == len(job.alive) > 1:
        return None
    rank, error = blocked[0], blocked[0].held
    assert error
    place = stacks.place(rank.stack, stacks.called(rank.stack))
    waiting = wording.those_in_need(job, but=[rank])
    details = [*wording.callers(error.stack), f"It has not exited, and is in {place}.", *waiting]
    evidence = f"{who([rank])} {_raised(error)}"
    return finding("rank-failed", evidence, _fix_for(error), [rank], error.stack, details)


def lost_contact(job: Job) -> Finding | None:
    """The only failures are those of ranks that have lost their connection to another."""
    if not job.cut_off or job.timed_out:
        return None  # a rank that times out takes the others' connections with it
    error = job.cut_off[0].error or job.cut_off[0].held
    assert error
    evidence = f"{numbers(job.cut_off)} lost contact with another rank, but none shows a fault"
    details = [f"The error was {exception(error)}{at(error.stack)}.", *wording.those_in_need(job)]
    fix = "look in the ranks' output for the first error, and try `rankbind check --collective`"
    return finding("rank-failed", evidence, fix, details=details)


def crash_at_exit(job: Job) -> Finding | None:
    """A crash after the script's end harms no other rank, so the others were left to finish."""
    crashed = [rank for rank in job.ranks if rank.finished and rank.status]
    if not crashed or job.alive:
        return None
    first = crashed[0]
    if first.status and first.status > 128:  # a shell adds 128 to the number of a signal
        first = first._replace(status=128 - first.status)
    code, what, _, _ = describe_fault(first._replace(stack=()), len(crashed) > 1)
    fix = "look for native code or an exit handler that fails as Python shuts down"
    if first.world and first.progress and not first.closed:
        # gloo's threads abort the process if they free a tensor while Python finalizes.
        fix = "call torch.distributed.destroy_process_group() before the script ends"
    return finding(code, f"{who(crashed)} {what} after the script had ended", fix, crashed)


def exit_status(job: Job) -> int:
    """The culprit's status, or else that of the ranks which it has made fail."""
    ranks = [*([first_to_fail(job)[0]] if job.failed else []), *job.victims, *job.ranks]
    if job.failed and ranks[0].state != ENDED:
        return shell_status(ranks[0].status) or 1
    return next(filter(None, (shell_status(rank.status) for rank in ranks)), 1)


def is_settled(job: Job, found: Finding, grace: float) -> bool:
    """Whether no evidence is still to come. For `grace` seconds the others may yet fail alike."""
    if not job.failed:
        since = max((rank.ago or 0.0 for rank in job.victims), default=_LONGEST_WAIT)
        others = [rank for rank in job.alive if not is_victim(rank)]
        is_clear = found.ranks or (found.sites and found.code == "collective-mismatch")
        # Even then, a rank that has only closed its group may be on its way to an error.
        return not others or since >= (_HEARTBEAT if is_clear else _LONGEST_WAIT)
    first = first_to_fail(job)[0]
    ago = first.ago or 0.0
    if first.status == -signal.SIGKILL:  # an MPI launcher is about to kill us too
        return True
    if len(job.failed) == len(job.ranks) or job.in_need:
        return is_own_fault(first) or ago >= grace / 4
    is_early = first.error and any(rank.starting for rank in job.alive)
    return ago >= (_LONGEST_WAIT * grace if is_early else grace)
