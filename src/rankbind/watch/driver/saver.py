"""A parent's part in --requeue: it signals its scripts, ends them safely, and runs --after-save."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from ...base import procfs
from ...base.options import Options
from ...supervisor.attempt import Attempt
from ...supervisor.processes import send, signal_trees
from ..collect import tasks
from ..evidence import Evidence
from ..folder import Folder
from ..hook.facts import UNFINISHED_SUFFIX
from ..protocol.messages import AFTER_SAVE, FINISH, SAVE, WATCH_FILES, Order
from ..protocol.state import NEVER
from . import save_signal
from .loop import GuardedLoop, run_shell
from .open_files import Writes

_FILE_POLL = 0.03  # short enough to find the gap between two checkpoints
_BETWEEN_FILES = 1.5  # the longest gap that is taken to lie within one checkpoint
_SAME_SIGNAL = 120.0  # Slurm's own --signal may come a minute before ours, and must not be doubled
_KILL_AFTER = 2.0


class Saver:
    """For one attempt. `report` sends the parent's status to the leader."""

    def __init__(
        self,
        loop: GuardedLoop,
        attempt: Attempt,
        folder: Folder | None,
        options: Options,
        report: Callable[[], None],
    ) -> None:
        self._loop, self._attempt, self._folder = loop, attempt, folder
        self._options, self._report = options, report
        self.news: dict[str, object] = {}  # our fields of the parent's `Status`
        self._ranks: Sequence[Evidence] = ()
        self._tell_at = NEVER
        self._told: set[int] = set()
        self._writes = Writes(folder.path if folder else None)
        self._must_finish = False

    def obey(self, order: Order, look: Callable[[], Sequence[Evidence]]) -> None:
        if order.kind == SAVE:
            self.tell_in(order.seconds)
            self.update(look())
            self._report()
        elif order.kind == WATCH_FILES:
            self._watch_files(time.monotonic() + order.seconds)
        elif order.kind == FINISH:
            self._must_finish = True
            self._finish_if_idle()
        elif order.kind == AFTER_SAVE:
            command = self._options.after_save
            self._loop.in_background(lambda: run_shell(command), self._after_save_ended)

    def _after_save_ended(self, problem: str) -> None:
        self.news["after_save"] = problem
        self._report()

    def tell_in(self, seconds: float) -> None:
        """From then on each script is told once, as soon as `update` finds it with a handler."""
        self._tell_at = time.monotonic() + seconds

    def update(self, ranks: Sequence[Evidence]) -> None:
        self._ranks = ranks
        targets = save_signal.find(list(self._attempt.running), ranks, self._options.save_signal)
        self.news["can_save"] = bool(targets)
        if time.monotonic() >= self._tell_at and not self._attempt.parent.ended_by:
            for target in targets:
                self._tell(target)
            self._writes.current(self._processes())  # to know the idle files by the last call

    def _tell(self, target: save_signal.Target) -> None:
        if target.pid in self._told:
            return
        self._told.add(target.pid)
        self._expect_exit(target.may_exit, target.below_wrapper)
        received = self._attempt.parent.received.get(target.signal, -NEVER)
        if time.monotonic() - received > _SAME_SIGNAL:
            send(target.pid, target.signal)

    def note_signal(self, number: int) -> None:
        """The ranks have got this signal from outside, as from Slurm's own --signal."""
        known = [rank.files for rank in self._ranks] or [None]
        self._expect_exit(any(save_signal.may_exit(files, number) for files in known), None)

    def _expect_exit(self, may_exit: bool, below_wrapper: int | None) -> None:
        self.news["was_told"] = True
        if may_exit:
            self.news["may_have_saved"] = True
        if may_exit and below_wrapper and self._folder:
            name = tasks.name_of(below_wrapper) + UNFINISHED_SUFFIX
            with suppress(OSError), open(f"{self._folder.path}/{name}", "w"):
                pass  # the hook then replaces status 0, so that the wrapper's `&&` stops

    def _processes(self) -> list[int]:
        children = self._attempt.running
        return [pid for child in children for pid in (child, *procfs.below(child))]

    def _watch_files(self, cautious_until: float, last_seen: float = -NEVER) -> None:
        """Keep `writes` up to date. At first a short gap between two files counts as writing."""
        now = time.monotonic()
        if path := self._writes.current(self._processes()):
            self.news["writes"], last_seen = path, now
        elif now > min(last_seen + _BETWEEN_FILES, cautious_until):
            self.news["writes"] = ""
            self._finish_if_idle()
        self._report()
        if self._attempt.running:
            self._loop.call_later(_FILE_POLL, lambda: self._watch_files(cautious_until, last_seen))

    def _finish_if_idle(self) -> None:
        """After FINISH, end the scripts at the first moment in which none of them writes a file."""
        if not self._must_finish:
            return
        # A wrapper is left to go on, as `train; copy` must still copy.
        scripts = save_signal.scripts(list(self._attempt.running), self._ranks)
        signal_trees(scripts, signal.SIGSTOP)  # so that none opens a file while we look
        if not self._writes.current(self._processes()):
            self._must_finish = False
            for pid in scripts:
                send(pid, signal.SIGTERM)
            if self._options.after_save:  # otherwise Slurm kills them, after the requeue
                self._loop.call_later(_KILL_AFTER, lambda: self._kill(scripts))
        signal_trees(scripts, signal.SIGCONT)

    def _kill(self, scripts: Sequence[int]) -> None:
        signal_trees({*scripts}.intersection(self._processes()), signal.SIGKILL)
