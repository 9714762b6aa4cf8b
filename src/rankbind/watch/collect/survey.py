"""Looks at what a rank and its loader workers use, for as long as the rank makes steps."""

from __future__ import annotations

from ..evidence import STALE
from ..resources import Resources
from .beat import Beat
from .usage import Usage
from .workers import Workers

_WORTH_SAMPLING = 0.08  # the loader's share
_ENOUGH_SAMPLES = 40


class Survey:
    def __init__(self, folder: str, owner: str, pid: int) -> None:
        self._pid = pid
        self.workers = Workers(folder, owner, pid)
        self.wants_samples = False
        self._usage: Usage | None = None

    def look(self, beat: Beat, is_running: bool) -> Resources:
        if beat.pace is None:
            return Resources()
        windows = beat.pace.windows
        recent = windows[min(1, len(windows) - 1)]
        is_held_up = recent.loader > _WORTH_SAMPLING * recent.seconds and beat.idle < STALE
        if is_running:
            self._usage = self._usage or Usage(self._pid)
            self._usage.look()
            if is_held_up:
                self.workers.sample()
        needs_more = bool(self.workers.pids) and self.workers.samples < _ENOUGH_SAMPLES
        self.wants_samples = is_held_up and needs_more
        return self.workers.describe(self._usage.describe() if self._usage else Resources())
