"""A rank's loader workers: the line at which one is stuck, and what they do while it waits."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence

from ...base import codec, files, procfs
from ...base.errors import RankbindError
from ...supervisor.processes import catches, signal_set
from .. import stacks
from ..evidence import Frame
from ..hook.store import STACK_SIGNAL
from ..resources import Resources
from . import beat, dumps, spy, tasks

_ASKED_AT_ONCE = 8
_REMEMBERED_SAMPLES = 200


def is_loading(stack: Sequence[Frame]) -> bool:
    """As opposed to waiting for its next index."""
    return any(frame.file.endswith("/data/_utils/fetch.py") for frame in stack)


def _idle_thread(pid: int) -> int | None:
    """That of the worker's queue, while it may take a signal (see `hook/probe_loader.py`)."""
    for thread in reversed(procfs.threads(pid)):
        if STACK_SIGNAL not in signal_set(f"{pid}/task/{thread}", "SigBlk"):
            return thread
    return None


def _ask(pid: int) -> bool:
    """For its stack, which it writes when its main thread next runs Python."""
    try:
        if catches(pid, STACK_SIGNAL):  # or it would end the worker
            os.kill(_idle_thread(pid) or pid, STACK_SIGNAL)
            return True
    except OSError:
        pass
    return False


class Workers:
    def __init__(self, folder: str, owner: str, pid: int) -> None:
        self._folder, self._prefix, self._pid = folder, f"{owner}.", pid
        self.pids: dict[str, int] = {}  # by file
        # Of each that owes an answer: its last one, whether it ran, and our looks since.
        self._asked: dict[str, tuple[bytes, bool, int]] = {}
        self._lines: Counter[Frame] = Counter()
        self._running = 0
        self._most = 0
        self._queued = 0.0
        self.samples = 0

    def find(self, tidies: bool = False) -> dict[str, int]:
        """Each epoch has new ones, so with `tidies` the files of the old ones are removed."""
        found = {}
        for file in files.names(self._folder):
            if file.startswith(self._prefix) and file.endswith(".worker"):
                name, path = file.split(".")[1], f"{self._folder}/{file}"
                pid = self.pids.get(path) or tasks.locate(name, self._pid)
                if pid and procfs.start_time(pid) == name.partition("-")[2]:
                    found[path] = pid
                elif tidies:
                    files.remove_tree(path)
        self.pids = found
        self._most = max(len(found), self._most)
        return found

    def stopped(self) -> tuple[int, ...]:
        return tuple(pid for pid in self.find().values() if tasks.letter(pid) == "T")

    def stuck(self) -> tuple[Frame, ...]:
        """Empty if none is loading."""
        for path, pid in self.find().items():
            stack = () if tasks.letter(pid) == "T" else self._stack_of(pid, path)
            if is_loading(stack):
                return stack
        return ()

    def _stack_of(self, pid: int, path: str) -> tuple[Frame, ...]:
        before, thread = beat.first_line(path), _idle_thread(pid)
        if thread is None:  # as before its first batch
            stack = dumps.ask(pid, pid, path) if tasks.waits_for_lock(pid) else ()
            return stack or spy.dump(pid, timeout=2).stack
        may_answer = tasks.letter(pid) == "R" and _ask(pid)
        if may_answer and dumps.wait_for(lambda: beat.first_line(path) != before):
            return _answer(beat.first_line(path))
        return dumps.ask(pid, thread, path)

    def sample(self) -> None:
        """Count the answers to the last questions, and ask again."""
        for path, pid in list(self.find().items())[:_ASKED_AT_ONCE]:
            answer = beat.first_line(path)
            before, was_running, looks = self._asked.pop(path, (None, False, 0))
            if answer == before:  # a line on which it stays for long counts more
                self._asked[path] = answer, was_running, looks + 1
                continue
            self._count(_answer(answer), was_running, looks)
            is_running = tasks.letter(pid) == "R"
            # One that sleeps answers when it wakes, which is still on the same line.
            if _ask(pid):
                self._asked[path] = answer, is_running, 1
            ran, queued = tasks.schedule(pid)
            self._queued += (queued / max(ran + queued, 1e-3) - self._queued) / 4
        self._asked = {path: asked for path, asked in self._asked.items() if path in self.pids}

    def _count(self, stack: tuple[Frame, ...], was_running: bool, looks: int) -> None:
        if looks and is_loading(stack) and (frame := stacks.own_frame(stack)):
            self.samples += 1
            self._lines[frame] += looks
            self._running += looks * was_running
        if self._lines.total() > _REMEMBERED_SAMPLES:
            self._lines = Counter({frame: n // 2 for frame, n in self._lines.items() if n > 1})
            self._running //= 2

    def describe(self, resources: Resources) -> Resources:
        if not self._most:
            return resources
        total = self._lines.total()
        lines = [(frame, n / total) for frame, n in self._lines.most_common(3)]
        return resources._replace(
            worker_lines=tuple(lines),
            workers=self._most,
            workers_running=min(1.0, self._running / max(total, 1)),
            workers_queued=self._queued,
        )


def _answer(line: bytes) -> tuple[Frame, ...]:
    try:
        return stacks.parse(codec.decode(tuple[float, str], line)[1])
    except RankbindError:
        return ()
