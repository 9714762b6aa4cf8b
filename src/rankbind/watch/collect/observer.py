"""One hooked process, looked at again and again: its heartbeat joined with the kernel's facts."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping

from ...base import procfs
from .. import evidence, folder, stacks
from ..evidence import ENDED, FROZEN, RUNNING, STALE, STOPPED, Evidence, Frame, Site, Thread
from ..hook import frames, store, timing
from ..hook.facts import Beat, Exit
from . import beat as beats
from . import dumps, errors, spy, tasks, waits
from .activity import Activity
from .survey import Survey

_PAUSES = {
    ("pdb.py", "interaction"),
    ("code.py", "interact"),
    ("pydevd.py", "do_wait_suspend"),
    ("api.py", "wait_for_client"),  # debugpy
}
_TRANSFERS = ("/socket.py", "/ssl.py")  # the kernel's counters miss what they receive
_WAITS_FOR_CHILD = ("/subprocess.py", "/multiprocessing/popen_fork.py", "/multiprocessing/spawn.py")
_BLOCKING_BACKENDS = ("", "gloo", "mpi", "cpu:gloo")
# Python's own when it cannot flush its output, and a shell's for a signal.
_STATUSES_OF_SHUTDOWN = {120, *range(129, 160)}
_LARGE_JOB = 1000  # ranks, from which each sends a shorter history


def of_process(pid: int, environ: Mapping[str, str]) -> Observer | None:
    """For a running process with these variables; None if it keeps no heartbeat."""
    path = folder.find(environ)
    if path and os.path.isdir(f"/proc/{pid}/root{path}"):  # it may be in a container
        path = f"/proc/{pid}/root{path}"
    file = f"{path}/{tasks.name_of(pid)}.rank"
    return Observer(pid, file) if path and beats.read(file) else None


class Observer:
    def __init__(self, pid: int, path: str) -> None:
        self.pid, self.path = pid, path
        directory, _, file = path.rpartition("/")
        self.survey = Survey(directory, file.removesuffix(".rank"), pid)
        self._activity = Activity(pid)
        self._thread: int | None = None
        self._fetched: tuple[object, tuple[Frame, ...]] = (None, ())
        self._unheard = 0.0  # seconds without a heartbeat, but for those of our own suspension
        self._looked_at, self._heard = time.monotonic(), 0.0

    def describe(self, seen: Evidence, beat: Beat, thorough: bool = False) -> Evidence:
        """Add what the hook says to what was `seen` from outside.

        `thorough` adds its recent calls, and the stacks that have to be asked for.
        """
        self._listen(beat)
        stack = stacks.parse(beat.stack)
        if seen.state == RUNNING and not beat.exiting and self._unheard > STALE:
            if beat.thread and self._hooks_thread(beat, again=True) is None:
                return seen._replace(blind=evidence.NO_PYTHON)  # it has become another program
            seen = seen._replace(state=FROZEN)
        rank = _with_script(seen, beat, stack, self.path)
        if thorough and rank.state in (FROZEN, STOPPED) and (own := self._fetch(rank, beat)):
            stack, rank = own, rank._replace(stack=stacks.shorten(own), exact=True)
        rank = self._with_time(rank, beat, stack)
        rank = rank._replace(
            resources=self.survey.look(beat, is_running=rank.state == RUNNING and not beat.ended),
            pace=beat.pace,
            loader=beat.loader,
            torch_state=beat.torch_state,
            setup=beat.setup,
            files=beat.files,
        )
        if not thorough:
            return rank
        if rank.still >= 1 and rank.is_alive and _awaits_child(stack):
            rank = rank._replace(threads=(*self._children(), *rank.threads))
        return self._with_calls(self._behind_loader(rank, beat), beat)

    def _listen(self, beat: Beat) -> None:
        now = time.monotonic()
        if beat.at != self._heard:
            self._unheard = now - beat.at if not self._heard else min(now - beat.at, STALE)
        else:
            self._unheard += min(now - self._looked_at, STALE)
        self._heard, self._looked_at = beat.at, now

    def _hooks_thread(self, beat: Beat, again: bool = False) -> int | None:
        if again or self._thread is None:
            self._thread = tasks.find_thread(self.pid, beat.thread)
        return self._thread

    def _root(self) -> str:
        root = f"/proc/{self.pid}/root"
        return root if os.path.isdir(root) else ""

    def _fetch(self, rank: Evidence, beat: Beat) -> tuple[Frame, ...]:
        if self._fetched[0] != beat.at:
            self._fetched = beat.at, spy.dump(self.pid, timeout=2).stack
        return self._fetched[1]

    def _with_time(self, rank: Evidence, beat: Beat, stack: tuple[Frame, ...]) -> Evidence:
        is_mute = rank.state in (FROZEN, STOPPED) or (beat.exiting and rank.is_alive)
        since = self._unheard if is_mute else 0.0
        idle, blocked = beat.idle + since, beat.blocked + since
        still = min(idle, beat.unmoved + since)
        if still and rank.is_alive:
            innermost = stack[0].file if stack else ""
            is_work = frames.distance(innermost) == frames.OWN or innermost.endswith(_TRANSFERS)
            thread = self._hooks_thread(beat)
            still = min(still, self._activity.quiet_for(thread, is_work, _awaits_child(stack)))
        call, is_waiting = self._wait(rank, beat, stack)
        # JAX computes and waits in the same place, so there only rest is a sign.
        waited = still if waits.in_jax(stack) else min(idle, max(blocked, still))
        if not (beat.hooks_calls or beat.progress) and {"jax", "mpi4py"} & {*beat.libraries}:
            idle = waited if is_waiting else still  # nothing counts their calls
        return rank._replace(
            idle=round(min(idle, beat.at - beat.imported_at + since), 2),  # an import is progress
            still=round(still, 2),
            waited=round(waited, 2) if is_waiting else 0.0,
            waits_at=Site(call, rank.stack) if call else None,
        )

    def _wait(self, rank: Evidence, beat: Beat, stack: tuple[Frame, ...]) -> tuple[str, bool]:
        """The call that its stack shows it in, if any, and whether it waits for other ranks."""
        if rank.state == STOPPED or rank.in_debugger or beat.exiting:
            return "", False
        if rank.state == FROZEN:  # its last heartbeat is from before that
            call = waits.in_torch(stack) if rank.exact and not beat.closing else ""
            return call, bool(call)
        call = ""
        if beat.idle and not (beat.ended or beat.closing):
            call = waits.in_torch(stack)
            if "jax" in beat.libraries and beat.world:
                call = call or waits.in_jax(stack)
            if "mpi4py" in beat.libraries or _lacks_recorder(beat):
                call = call or waits.by_names(stack, self._root())
        is_timed = beat.inside == timing.WAITED or beat.issuing or beat.setting_up
        return call, bool(call or is_timed or (beat.unfinished and beat.inside != timing.LOADER))

    def _children(self) -> list[Thread]:
        """They have no hook, so only py-spy can show their lines."""
        pids = [
            pid
            for pid in tasks.descendants(self.pid)
            if pid not in self.survey.workers.pids.values()
        ]
        return [
            Thread(
                f"child process {pid} ({procfs.name(pid)})",
                is_daemon=False,
                stack=stacks.shorten(spy.dump(pid, 2).stack) if tasks.is_python(pid) else (),
            )
            for pid in pids[-2:][::-1]
        ]

    def _behind_loader(self, rank: Evidence, beat: Beat) -> Evidence:
        if rank.state != RUNNING or beat.inside != timing.LOADER or beat.idle < 1:
            return rank
        if self._fetched[0] != beat.progress or not self._fetched[1]:
            self._fetched = beat.progress, self.survey.workers.stuck()
        rank = rank._replace(stopped_workers=self.survey.workers.stopped())
        stack = self._fetched[1]
        return rank._replace(stack=stacks.shorten(stack), in_worker=True) if stack else rank

    def _with_calls(self, rank: Evidence, beat: Beat) -> Evidence:
        if not (beat.world or rank.waits_at):
            return rank
        from . import calls, source  # they take long to import, and a healthy job needs neither

        if site := rank.waits_at:
            condition = source.condition(site.stack, self._root())
            rank = rank._replace(waits_at=site._replace(condition=condition))
        if beat.recorded and not beat.logs_calls:
            return rank._replace(groups=calls.from_recorder(beat.entries, rank))
        length = store.RING_CALLS if rank.size < _LARGE_JOB else store.RING_CALLS // 4
        groups, moves = calls.from_log(self.path, self._root(), length)
        if (
            rank.state == RUNNING and moves > beat.progress
        ):  # it has gone on since its last heartbeat
            rank = rank._replace(idle=0.0, still=0.0, waited=0.0, waits_at=None)
        return rank._replace(
            groups=groups, logs_calls=beat.hooks_calls and not beat.too_many_groups
        )


def _awaits_child(stack: tuple[Frame, ...]) -> bool:
    return any(frame.file.endswith(_WAITS_FOR_CHILD) for frame in stack[:6])


def _lacks_recorder(beat: Beat) -> bool:
    """Its collectives return before they finish, and nothing says when they do."""
    is_recorded = any(name != "gloo" for name in beat.recorders)
    uses_gloo = "gloo" in beat.backend and "gloo" in beat.recorders
    return bool(beat.logs_calls and beat.backend not in _BLOCKING_BACKENDS) and not (
        is_recorded or uses_gloo or beat.backend == "undefined"
    )


def _blind(beat: Beat) -> str:
    if beat.graphs and (beat.world or 0) > 1:
        return evidence.GRAPHS
    if beat.too_many_groups:
        return evidence.TOO_MANY_GROUPS
    if _lacks_recorder(beat) and beat.pace:
        return evidence.NO_RECORDER
    return "" if {"torch", "jax", "mpi4py"} & {*beat.libraries} else evidence.NO_LIBRARY


def _has_chosen_to_fail(beat: Beat, call: Exit | None, status: int | None) -> bool:
    """As against a crash in Python's shutdown, after a script that has ended well."""
    if call:
        return bool(call.status) and not call.is_late
    # `raise SystemExit(1)` and a missing script leave no call, but a shutdown that runs to its end.
    is_plain = bool(status and status > 0 and status not in _STATUSES_OF_SHUTDOWN)
    return is_plain and beat.exiting


def _with_script(seen: Evidence, beat: Beat, stack: tuple[Frame, ...], path: str) -> Evidence:
    now, status, call = time.monotonic(), seen.status, beat.exit
    # The script may have caught its own SystemExit, so only the process's status is proof.
    exits = call and (
        call.status == status
        if status is not None
        else beat.ended and abs(beat.ended - call.at) < STALE
    )
    call = call if exits else None
    if seen.state == ENDED and status is None and beat.ended:
        status = 1 if beat.error else call.status if call else 0
    raised = beat.error or (call.error if call and call.status else ())
    has_ended = bool(beat.ended) and not _has_chosen_to_fail(beat, call, status)
    exact = seen.state == RUNNING and not (beat.exiting or (beat.ended and frames.is_script(stack)))
    is_crash = seen.state == ENDED and status != 0 and not beat.exiting
    crash, is_after_script = dumps.of_crash(path) if is_crash else ((), False)
    if crash:
        stack, exact = crash, True
    elif call and call.stack:
        stack, exact = stacks.parse(call.stack), True
    threads = [Thread(f"thread {t.name}", t.is_daemon, stacks.parse(t.stack)) for t in beat.threads]
    if beat.thread_error:
        threads.append(
            Thread(f"thread {beat.dead_thread}", error=errors.interpret(beat.thread_error))
        )
    ended_at = call.at if call else beat.ended
    is_paused = any((os.path.basename(frame.file), frame.function) in _PAUSES for frame in stack)
    return seen._replace(
        status=status,
        ago=round(now - ended_at, 4) if ended_at else seen.ago,
        source=evidence.HOOK,
        blind=_blind(beat),
        size=max(beat.world or 0, beat.size or 0),
        stack=stacks.shorten(stack),
        exact=exact,
        threads=tuple(threads),
        starting=not beat.ended
        and (not beat.stack or (not beat.world and "<frozen importlib" in beat.stack)),
        finished=(has_ended or (is_after_script and "threading" not in beat.libraries))
        and not raised,
        is_doomed=bool(beat.error),
        in_debugger=seen.is_alive and (is_paused or tasks.letter(seen.pid) == "t"),
        error=errors.interpret(raised),
        held=errors.interpret(beat.held),
        is_joining=beat.setting_up,
        asked_world=beat.asked_world,
        world=beat.world,
        closed=beat.closed or beat.closing,
        moves=beat.recorded or beat.progress,
    )
