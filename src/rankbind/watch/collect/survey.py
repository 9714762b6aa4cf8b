"""Looks at what a rank and its loader workers use. Nothing here waits for another process."""

from __future__ import annotations

from ..evidence import STALE, Resources, WorkerUse
from .beat import Beat
from .usage import Usage
from .workers import Workers

_WORTH_SAMPLING = 0.08  # the share of the time that the rank waits, for data or other ranks
_ENOUGH_SAMPLES = 40


class Survey:
    def __init__(self, folder: str, owner: str, pid: int) -> None:
        self.workers = Workers(folder, owner, pid)
        self.wants_samples = False  # whether to look again soon
        self._usage = Usage(pid)
        self._worker_uses: tuple[WorkerUse, ...] = ()

    def look(self, beat: Beat, is_running: bool) -> Resources:
        if is_running:
            pace = beat.pace
            is_stepping = bool(pace and pace.since_last_step < 1 + 2 * pace.median_step)
            self._usage.look(pace is not None, is_stepping)
        self.wants_samples = False
        uses = beat.loader.uses if beat.loader else ()
        if uses and _is_held_up(beat):
            if is_running and beat.idle < STALE and uses[0].workers:
                self.wants_samples = self.workers.sample(uses[0]) < _ENOUGH_SAMPLES
            self._worker_uses = self.workers.describe(uses)
        own_peak = beat.torch_state.peak_memory if beat.torch_state else 0
        return self._usage.describe(own_peak)._replace(
            workers=max(uses, key=lambda use: use.batches).workers if uses else 0,
            worker_uses=self._worker_uses,
        )


def _is_held_up(beat: Beat) -> bool:
    windows = beat.pace.windows[1:] or beat.pace.windows if beat.pace else ()
    return any(one.loader + one.waited > _WORTH_SAMPLING * one.seconds for one in windows)
