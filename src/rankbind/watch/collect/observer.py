"""One watched process, looked at again and again: its heartbeat joined with the kernel's facts."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping

from ...base import procfs
from .. import folder, interpret, stacks
from ..evidence import ENDED, RUNNING, STALE, STOPPED, Evidence, Resources, Thread, WorkerUse
from ..hook import store
from ..hook.facts import Beat
from ..hook.facts_pace import LOADER
from ..interpret.observation import Observation, Source
from . import beat as beats
from . import spy, tasks
from .activity import Activity
from .usage import Usage
from .workers import Workers

_LARGE_JOB = 1000  # ranks, from which each sends a shorter history
_NOTABLE_PAUSE = 0.5  # seconds without progress, from which the source is worth reading
_SHOWN_CHILDREN = 2
_WORTH_SAMPLING = 0.08  # the share of the time that the rank waits, for data or other ranks
_ENOUGH_SAMPLES = 40


def of_process(pid: int, environ: Mapping[str, str]) -> Observer | None:
    """For a running process with these variables; None if it keeps no heartbeat."""
    path = folder.find(environ)
    if path and os.path.isdir(procfs.root(pid) + path):  # it may be in a container
        path = procfs.root(pid) + path
    file = f"{path}/{tasks.name_of(pid)}.rank"
    return Observer(pid, file) if path and beats.read(file) else None


class Observer:
    def __init__(self, pid: int, path: str) -> None:
        self.pid, self.path = pid, path
        self.wants_samples = False  # whether to look again soon, at its loader workers
        self._workers = Workers(path.removesuffix(".rank") + ".workers", pid)
        self._worker_uses: tuple[WorkerUse, ...] = ()
        self._usage, self._activity = Usage(pid), Activity(pid)
        self._threads: dict[int, int | None] = {}  # from the process's own ids to ours
        self._fetches: dict[int, tuple[object, spy.Fetch]] = {}  # by pid, each with its occasion
        self._unheard = 0.0  # seconds without a heartbeat, but for those of our own suspension
        self._looked_at, self._heard = time.monotonic(), 0.0

    def describe(self, seen: Evidence, beat: Beat, thorough: bool = False) -> Evidence:
        """Add what the hook says to what was `seen` from outside.

        `thorough` adds its recent calls, and the stacks of the processes that it may wait for.
        """
        found = self._observe(seen, beat)
        if thorough:
            found = self._with_calls(self._with_helpers(found, seen))
        return interpret.evidence(seen, found)

    def _observe(self, seen: Evidence, beat: Beat) -> Observation:
        self._listen(beat)
        is_running = seen.state == RUNNING and not beat.ended
        found = Observation(
            beat,
            time.monotonic(),
            beat.stack,
            unheard=self._unheard,
            resources=self._resources(beat, is_running and self._unheard <= STALE),
        )
        if seen.state == ENDED:
            if seen.status == 0:
                return found
            output = beats.last_output(self.path) if beat.device else ""
            return found._replace(crash_dump=beats.dump(self.path), last_output=output)
        is_mute = self._unheard > STALE and not beat.exiting
        if is_mute and beat.thread and not tasks.find_thread(self.pid, beat.thread):
            return found._replace(has_hook=False)
        if is_mute or seen.state == STOPPED:
            fetch = self._fetch(self.pid, beat.at)
            found = found._replace(is_incomplete=not fetch.is_done())
            if fetch.stack:
                found = found._replace(stack=fetch.stack, is_fetched=True)
        if beat.idle or is_mute or beat.exiting:
            threads = [self._thread(thread.native_id) for thread in beat.threads]
            found = found._replace(quiet=self._activity.look(self._thread(beat.thread), threads))
        return self._with_source(found)._replace(is_traced=procfs.state(self.pid) == "t")

    def _resources(self, beat: Beat, is_running: bool) -> Resources:
        if is_running:
            pace = beat.pace
            is_stepping = bool(pace and pace.since_last_step < 1 + 2 * pace.median_step)
            self._usage.look(pace is not None, is_stepping)
        self.wants_samples = False
        uses = beat.loader.uses if beat.loader else ()
        if uses and _is_held_up(beat):
            if is_running and beat.idle < STALE and uses[0].workers:
                self.wants_samples = self._workers.sample(uses[0]) < _ENOUGH_SAMPLES
            self._worker_uses = self._workers.describe(uses)
        own_peak = beat.torch_state.peak_memory if beat.torch_state else 0
        return self._usage.describe(own_peak)._replace(
            workers=max(uses, key=lambda use: use.batches).workers if uses else 0,
            worker_uses=self._worker_uses,
        )

    def _listen(self, beat: Beat) -> None:
        now = time.monotonic()
        if beat.at != self._heard:
            self._unheard = now - beat.at if not self._heard else min(now - beat.at, STALE)
        else:
            self._unheard += min(now - self._looked_at, STALE)
        self._heard, self._looked_at = beat.at, now

    def _thread(self, own_id: int) -> int | None:
        if len(self._threads) > 1000:
            self._threads.clear()
        if own_id not in self._threads:
            self._threads[own_id] = tasks.find_thread(self.pid, own_id)
        return self._threads[own_id]

    def _fetch(self, pid: int, occasion: object) -> spy.Fetch:
        """One for each occasion, such as one time that the heartbeat has ceased."""
        if pid not in self._fetches or self._fetches[pid][0] != occasion:
            self._fetches = {p: own for p, own in self._fetches.items() if own[0] == occasion}
            self._fetches[pid] = occasion, spy.Fetch(pid)
        return self._fetches[pid][1]

    def _with_source(self, found: Observation) -> Observation:
        beat = found.beat
        if not found.stack or not (beat.idle >= _NOTABLE_PAUSE or found.is_fetched):
            return found
        from . import source  # it takes long to import, and a job that gets on never needs it

        root = procfs.root(self.pid)
        return found._replace(
            source=Source(
                source.calls_at(found.stack[0], root),
                source.condition(stacks.shorten(found.stack), root),
                bool(beat.span and source.is_open_loop(beat.span, root)),
            )
        )

    def _with_helpers(self, found: Observation, seen: Evidence) -> Observation:
        beat, workers = found.beat, self._workers
        if seen.state != RUNNING or beat.idle < 1 or found.unheard > STALE:
            return found
        if beat.inside == LOADER:
            stack = workers.stuck()
            return found._replace(
                worker_stack=stack or (),
                is_incomplete=stack is None,
                stopped_workers=workers.stopped(),
            )
        if not stacks.awaits_child(found.stack):
            return found
        # Children have no heartbeat, so only py-spy can show their lines.
        living = workers.living()
        pids = [pid for pid in procfs.below(self.pid) if pid not in living]
        pids = pids[-_SHOWN_CHILDREN:][::-1]
        fetches = {p: self._fetch(p, (beat.progress, *pids)) for p in pids if procfs.is_python(p)}
        is_incomplete = not spy.are_done(fetches.values())
        children = tuple(
            Thread(
                f"child process {pid} ({procfs.name(pid)})",
                is_daemon=False,
                stack=stacks.shorten(fetches[pid].stack) if pid in fetches else (),
            )
            for pid in pids
        )
        return found._replace(children=children, is_incomplete=is_incomplete)

    def _with_calls(self, found: Observation) -> Observation:
        beat = found.beat
        if not beat.world:
            return found
        from . import calls

        is_large = max(beat.world, beat.size or 0) >= _LARGE_JOB
        length = store.RING_CALLS // 4 if is_large else store.RING_CALLS
        groups, progress = calls.from_log(self.path, procfs.root(self.pid), length)
        return found._replace(groups=groups, progress=progress)


def _is_held_up(beat: Beat) -> bool:
    windows = beat.pace.windows[1:] or beat.pace.windows if beat.pace else ()
    return any(one.loader + one.waited > _WORTH_SAMPLING * one.seconds for one in windows)
