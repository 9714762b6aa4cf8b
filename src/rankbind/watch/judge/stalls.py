"""Rules for a job that does not get on: whom its ranks wait for, or what keeps them all still."""

from __future__ import annotations

from collections.abc import Sequence

from ...findings.catalogue import Finding
from .. import stacks
from ..evidence import ENDED, FROZEN, LOST, OWN_WORK, PY_SPY, SILENT, STOPPED, Evidence, Frame
from . import wording
from .history import last_call
from .job import Job, has_left, without
from .wording import at, exception, finding, numbers, verb, who

_LONG_SILENCE = 25.0  # seconds; by then, a parent whose host is down has been found lost
# The fix, by the file of the library that the stuck line calls. Hints do not affect who is blamed.
_HINTS = {
    "file_baton": "delete the stale lock file that a killed build has left, as in torch_extensions",
    "filelock": "find out who holds that lock file, and delete it if its owner is dead",
    "queue.py": "find out why nothing arrives in that queue",
    "threading.py": "find out which thread holds that lock, or should set that event",
}


def host_lost(job: Job) -> Finding | None:
    lost = [rank for rank in job.awaited if rank.state == LOST]
    if not lost or not job.is_held_up:
        return None
    if {rank.host for rank in lost}.isdisjoint(r.host for r in job.ranks if r.state != LOST):
        return about_lost(lost, job)
    evidence = f"{who(lost)} vanished, together with the rankbind process above"
    fix = "find out what killed it: see the launcher's messages, and the kernel's log there"
    return finding("rank-killed", evidence, fix, lost, (), wording.those_in_need(job))


def about_lost(lost: Sequence[Evidence], job: Job) -> Finding:
    rest = [rank for rank in job.ranks if rank.state != LOST]
    is_one_left = len(wording.hosts_of(rest)) == 1
    fix = "check that host and its network, and start the job again without it"
    if is_one_left and len(wording.hosts_of(lost)) > 1:
        evidence = f"{rest[0].host}, with {numbers(rest)}, has lost contact with all other hosts"
        return finding("host-lost", evidence, fix, rest)
    evidence = f"{rest[0].host if is_one_left else 'the job'} has lost contact with {who(lost)}"
    return finding("host-lost", evidence, fix, lost, (), wording.those_in_need(job))


def world_too_large(job: Job) -> Finding | None:
    """Ranks wait in the rendezvous for more ranks than were started."""
    asking = [r for r in job.in_need if not r.world and (r.asked_world or 0) > job.size]
    if not asking or not job.is_held_up or len(job.in_need) < job.size:
        return None
    there = wording.by_place(job, asking)[0][1]
    stack = job.stack_of(there[0])
    evidence = (
        f"{numbers(asking)} {verb(asking, 'waits', 'wait')} in init_process_group for a world of "
        f"{asking[0].asked_world}, but the job has {job.size} ranks{at(stack)}"
    )
    fix = "leave out `world_size`, which then comes from WORLD_SIZE, or start that many ranks"
    return finding("all-stuck", evidence, fix, there, stack, blames=False)


def stopped(job: Job) -> Finding | None:
    """A rank that a signal or a debugger has stopped is named, whether or not others wait."""
    halted = [rank for rank in job.ranks if rank.state == STOPPED]
    if len(halted) == job.size > 1:
        fix = "resume the job with whatever suspended it, or send its ranks SIGCONT"
        return finding("all-stuck", f"all {job.size} ranks are stopped", fix)
    culprits = halted or [rank for rank in job.ranks if rank.stopped_workers]
    if not culprits:
        return None
    first = culprits[0]
    pids = [r.pid for r in halted if r.host == first.host] or first.stopped_workers
    condition = "stopped by a signal" if halted else "left with a stopped loader worker"
    fix = f"run `kill -CONT {' '.join(map(str, pids))}` on {first.host}"
    if len(wording.hosts_of(culprits)) > 1:
        fix += ", and likewise on the other hosts"
    if first.in_debugger:
        condition, fix = "paused by a debugger", "continue or detach the debugger"
    stack = first.stack if len(wording.by_place(job, culprits)) == 1 else ()
    evidence = f"{who(culprits)} {verb(culprits, 'is', 'are')} {condition}{at(stack, first.exact)}"
    return finding("rank-stuck", evidence, fix, culprits, stack, wording.those_in_need(job))


def device_stuck(job: Job) -> Finding | None:
    """The others wait for a GPU that is still in its own kernels, wherever its host has got to.

    That rank's watchdog times out like theirs, so this rule comes before the ranks' own failures.
    """
    late = {rank.rank: rank for ranks in job.behind.values() for rank in ranks}
    stuck = [rank for _, rank in sorted(late.items()) if rank.queue == OWN_WORK]
    is_explained = all(rank in stuck and not rank.error for rank in job.failed)
    if not stuck or not (job.timed_out or job.is_stalled) or not is_explained:
        return None
    if any(rank not in stuck for rank in job.awaited):
        return None  # the hosts of other ranks are late too
    first, waiting = stuck[0], wording.those_in_need(job, but=stuck)
    evidence = (
        f"{who(stuck)} {verb(stuck, 'keeps', 'keep')} the others waiting: "
        f"{wording.gpu(first)} has not finished its own kernels"
    )
    where = at(first.stack, first.exact).removeprefix(",")
    details = [f"Its Python has run ahead, and is{where}."] if first.stack else []
    if call := last_call(first.groups[-1]) if first.groups else None:
        after = stacks.place(call.site.stack, call.site.kind)
        details.append(f"The kernels come after its {after}.")
    limit = "the timeout of init_process_group" if job.victims else job.option
    fix = (
        "find the kernel with CUDA_LAUNCH_BLOCKING=1, and look at that GPU with nvidia-smi; "
        f"if such long work is normal, raise {limit}"
    )
    return finding("rank-stuck", evidence, fix, stuck, first.stack, [*details, *waiting])


def rank_stuck(job: Job) -> Finding | None:
    stuck = stuck_ranks(job)
    if not stuck:
        return None
    first, waiting = stuck[0], wording.those_in_need(job)
    is_spread = len(wording.by_place(job, stuck)) > 1
    lines_named = "those lines" if is_spread else "that line"
    fix = f"look at {lines_named}; if such a pause is normal, raise {job.option}"
    if job.victims:
        fix = (
            "if that work is meant to take so long, raise the timeout of init_process_group, "
            "or do it before the job"
        )
    if is_spread:
        details = [*wording.places(job, stuck, "is", "are"), *waiting]
        return finding("rank-stuck", f"the job waits for {who(stuck)}", fix, stuck, (), details)
    if first.in_debugger:
        fix = "continue it there"
    elif first.ago is not None:
        fix = "see its own output for why it has called exit"
    elif not first.stack:
        fix = f"look at it with `rankbind inspect` on {first.host}"
    elif not job.victims:
        fix = _hint(first) or fix
    stack, fix, lines = _surroundings(first, fix)
    where = at(first.stack, first.exact)
    evidence = f"{who(stuck)} {verb(stuck, 'is', 'are')} {_condition(first)}{where}"
    return finding("rank-stuck", evidence, fix, stuck, stack, [*lines, *waiting])


def stuck_ranks(job: Job) -> list[Evidence]:
    """The awaited ranks that can be seen, and are still there."""
    if not job.is_held_up:
        return []
    there = [rank for rank in job.awaited if rank.is_alive and rank.source and not has_left(rank)]
    there = there or [r for r in job.awaited if r.state == SILENT and r.idle > _LONG_SILENCE]
    if job.victims:  # a rank that has only lost its connection did not wait for anybody
        return there if job.timed_out else []
    if job.is_by_stacks and len(there) > len(job.waiters):
        return []  # by stacks alone, that is one rank at a barrier while the others work
    # While some ranks get on, only one that is quite still can be at fault.
    return [rank for rank in there if job.is_stalled or rank.still >= job.stall]


def _condition(rank: Evidence) -> str:
    if rank.state == FROZEN:
        return "stuck in native code that holds the GIL"
    if rank.state == SILENT:
        return "not answering, and nor is rankbind there"
    if rank.queue == OWN_WORK:
        return f"busy with its own kernels on {wording.gpu(rank)}"
    if rank.in_debugger:
        return "paused in a debugger"
    if rank.in_worker:
        return "waiting for a loader worker that is stuck"
    if rank.ago is not None:
        return "blocked in Python's shutdown, after it has given up"
    return "stuck" if rank.source == PY_SPY or rank.still >= min(rank.idle / 2, 3) else "busy"


def _surroundings(rank: Evidence, fix: str) -> tuple[tuple[Frame, ...], str, list[str]]:
    """The stack to correct, the fix, and lines on its callers, its threads and its exception.

    If the rank waits in a queue or at a lock, a thread that has died is taken to be the cause.
    """
    stack, lines = rank.stack, wording.callers(rank.stack)
    dead = next((thread for thread in rank.threads if thread.error), None)
    if dead and dead.error and stack and stack[0].file.endswith(("/queue.py", "/threading.py")):
        stack, error = dead.error.stack, exception(dead.error)
        lines.append(f"It waits, but its {dead.name} has died of {error}{at(stack)}.")
        fix = "correct that error, and pass a thread's errors to its reader"
    else:
        others = [thread for thread in rank.threads if thread.stack][:2]
        lines += [f"Its {thread.name} is in {stacks.place(thread.stack)}." for thread in others]
    if rank.held:
        lines.append(f"It is handling {exception(rank.held)}{at(rank.held.stack)}.")
    return stack, fix, lines


def _hint(rank: Evidence) -> str:
    file = rank.stack[0].file if stacks.called(rank.stack) else ""
    return next((hint for word, hint in _HINTS.items() if word in file), "")


def rank_left(job: Job) -> Finding | None:
    gone = [rank for rank in job.awaited if has_left(rank)]
    if not gone or not job.is_held_up:
        return None
    if not any(rank.logs_calls for rank in gone):  # the others may have left after their last call
        fewest = min(rank.progress for rank in gone)
        gone = [rank for rank in gone if rank.progress == fewest]
    first = gone[0]
    how = "exited with status 0"
    if first.status != 0:
        their = verb(gone, "its", "their")
        how = f"ended {their} script" if first.finished else f"closed {their} process group"
    stack = first.stack if first.exact and first.finished else ()  # where it has called `sys.exit`
    evidence = f"{who(gone)} {how} while the others still needed {verb(gone, 'it', 'them')}"
    fix = f"let all ranks leave the loop together: give each {wording.EVEN_BATCHES}"
    return finding("rank-left", evidence + at(stack), fix, gone, stack, wording.those_in_need(job))


def all_stuck(job: Job) -> Finding | None:
    """Ranks wait, but no culprit can be named."""
    if not (job.victims or (job.waiters and job.is_stalled)) or job.is_by_stacks:
        return None
    everyone = f"all {job.size} ranks" if len(job.in_need) == job.size > 1 else numbers(job.in_need)
    evidence = f"{everyone} {verb(job.in_need, 'waits', 'wait')}, and no culprit can be seen"
    details = wording.those_in_need(job)
    if unseen := [rank for rank in job.awaited if rank.state != ENDED]:
        details.append(f"Nothing shows what {who(unseen)} {verb(unseen, 'does', 'do')}.")
    if unseen or len(job.ranks) < job.size:
        fix = "look at the other ranks with `rankbind inspect`"
        return finding("all-stuck", evidence, fix, details=details)
    groups = job.in_need[0].groups
    if not job.behind and len(groups) == 1 and (last := last_call(groups[0])):
        evidence = f"{everyone} entered the same {last.site.kind}, which does not finish"
    if unchecked := next((r.health.unchecked for r in job.ranks if r.health.unchecked), ""):
        details.append(f"The devices were not checked: {unchecked}.")
    fix = "run again with NCCL_DEBUG=INFO, and try `rankbind check --collective` on these hosts"
    return finding("all-stuck", evidence, fix, details=details)


def all_spin(job: Job) -> Finding | None:
    """Ranks that have made steps now go round a loop. They are busy, so they are never stopped."""
    spinning = [rank for rank in job.alive if rank.spun >= job.stall and rank.pace and rank.loop]
    is_quiet = all(max(rank.spun, rank.still) >= job.stall / 2 for rank in job.alive)
    if job.waiters or not spinning or not is_quiet:
        return None
    first = spinning[0]
    stack = [first.loop] if first.loop else []
    alike = [rank for rank in spinning if rank.loop and rank.loop[::2] == stack[0][::2]]
    evidence = (
        f"no rank has made a step for {min(rank.idle for rank in job.alive):.0f} s, and "
        f"{numbers(alike)} {verb(alike, 'goes', 'go')} round a loop{at(stack)}"
    )
    details = [*wording.callers(first.stack), "That counts as work, so the job is not stopped."]
    fix = f"make sure that this loop can end; if such a pause is normal, raise {job.option}"
    return finding("no-progress", evidence, fix, alike, stack, details, blames=False)


def no_progress(job: Job) -> Finding | None:
    if job.waiters or not job.is_stalled:
        return None
    first = wording.by_place(job, job.alive)[0][1][0]
    keeping = [thread for thread in first.threads if not thread.is_daemon]
    if first.finished and keeping:
        stack = keeping[0].stack
        evidence = f"the script has ended, but Python waits for its {keeping[0].name}{at(stack)}"
        fix = "end that before the script does, or start it with daemon=True"
        ended = [rank for rank in job.alive if rank.finished]
        lines = [f"That is so on {numbers(ended)}."]
        return finding("no-progress", evidence, fix, ended, stack, lines, blames=False)
    seconds = min(rank.still for rank in job.alive)
    evidence = f"no rank has moved for {seconds:.0f} s, and none waits for another"
    fix = f"find out what that line waits for; if such a pause is normal, raise {job.option}"
    stack, fix, lines = _surroundings(first, _hint(first) or fix)
    loading = [rank for rank in job.alive if rank.in_worker]
    details = wording.places(job, loading, "waits for a loader worker", "wait for loader workers")
    details += wording.places(job, without(job.alive, loading), "rests", "rest")
    return finding("no-progress", evidence, fix, (), stack, [*details, *lines])
