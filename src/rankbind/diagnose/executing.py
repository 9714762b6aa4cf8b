"""Running other programs for their output, with a deadline, and leaving none of them behind."""

from __future__ import annotations

import math
import os
import pwd
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque

from ..base.errors import RankbindError
from ..base.hints import Callable, Iterator, Mapping, Record, Sequence, T
from ..supervisor.processes import send, signal_trees

_MAX_OUTPUT = 16 << 20  # bytes, from the end
_GRACE = 5.0  # seconds for a launcher to stop its remote processes
_POLL = 0.01


class ExternalCommand(Record):
    words: Sequence[str]
    environ: Mapping[str, str] | None = None  # None: our own
    user: pwd.struct_passwd | None = None  # to run as, for root
    before_exec: Callable[[], object] | None = None


class Execution(Record):
    status: int | None  # None if it ran past its deadline
    seconds: float
    output: str  # stdout and stderr

    @property
    def last_line(self) -> str:
        return self.output.strip().rpartition("\n")[2].strip()


def tidy_up_on_signals() -> None:
    """SIGTERM and SIGHUP then leave through the clean-up, as Ctrl-C does."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))


def execute(command: ExternalCommand, timeout: float = math.inf) -> Execution:
    return execute_together([command], timeout)[0]


def execute_together(commands: Sequence[ExternalCommand], timeout: float) -> list[Execution]:
    results = dict(execute_queue(deque(enumerate(commands)), timeout, len(commands), math.inf))
    return [results[position] for position in sorted(results)]


def execute_queue(
    queue: deque[tuple[T, ExternalCommand]], timeout: float, at_once: int, per_second: float
) -> Iterator[tuple[T, Execution]]:
    """Yield each command's key and result as it ends. The caller may add to `queue` meanwhile.

    After the first `at_once`, at most `per_second` commands start.
    """
    running: dict[_Child, T] = {}
    next_start = -math.inf
    try:
        while queue or running:
            now = time.perf_counter()
            while queue and len(running) < at_once and now >= next_start:
                next_start = max(next_start, now - at_once / per_second) + 1 / per_second
                key, command = queue.popleft()
                running[_Child(command, timeout)] = key
            for child in [child for child in running if child.has_ended()]:
                yield running.pop(child), child.result()
            time.sleep(_POLL)
    finally:
        for child in running:
            child.deadline = min(child.deadline, time.perf_counter())
            child.log.close()
        while running := {child: key for child, key in running.items() if not child.has_ended()}:
            time.sleep(_POLL)


class _Child:
    def __init__(self, command: ExternalCommand, timeout: float) -> None:
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        self._began, self._is_overdue = time.perf_counter(), False
        self.deadline = self._began + timeout
        user = command.user
        try:
            self._process = subprocess.Popen(
                command.words,
                env=command.environ,
                stdin=subprocess.DEVNULL,
                stdout=self.log,
                stderr=self.log,
                start_new_session=True,
                preexec_fn=command.before_exec,
                cwd="/" if user else None,
                user=user.pw_uid if user else None,
                group=user.pw_gid if user else None,
                extra_groups=os.getgrouplist(user.pw_name, user.pw_gid) if user else None,
            )
        except OSError as error:
            raise RankbindError(f"cannot run {command.words[0]}: {error.strerror}") from None

    def has_ended(self) -> bool:
        """At its deadline it gets SIGTERM, and after a grace period SIGKILL."""
        if self.deadline == math.inf:  # `bench` needs the exact time, which polling would blur
            self._process.wait()
        if self._process.poll() is not None:
            return True
        late = time.perf_counter() - self.deadline
        if late >= 0 and not self._is_overdue:
            self._is_overdue = True
            send(-self._process.pid, signal.SIGTERM)
        elif late > _GRACE:
            signal_trees([self._process.pid], signal.SIGKILL)
            return True
        return False

    def result(self) -> Execution:
        seconds = time.perf_counter() - self._began
        with self.log as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _MAX_OUTPUT))
            output = log.read().decode(errors="replace")
        return Execution(None if self._is_overdue else self._process.returncode, seconds, output)
