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
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import IO, Generic, TypeVar

from ..base.errors import RankbindError
from ..base.records import Record
from ..supervisor.processes import send, signal_trees

_MAX_OUTPUT = 16 << 20  # bytes, from the end
_GRACE = 5.0  # seconds for a launcher to stop its remote processes
_POLL = 0.01

T = TypeVar("T")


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


def execute_together(
    commands: Sequence[ExternalCommand], timeout: float = math.inf
) -> list[Execution]:
    with ExitStack() as stack:
        logs = [stack.enter_context(tempfile.TemporaryFile()) for _ in commands]
        processes: list[subprocess.Popen[bytes]] = []
        start = time.perf_counter()
        try:
            for command, log in zip(commands, logs, strict=True):
                processes.append(_start(command, log.fileno()))
            statuses = [_wait(process, start + timeout) for process in processes]
            seconds = time.perf_counter() - start
        finally:
            _stop(processes)
        pairs = zip(statuses, logs, strict=True)
        return [Execution(status, seconds, _tail(log)) for status, log in pairs]


class CommandPool(Generic[T]):
    """Runs a bounded number of commands at once. One that hangs holds up only its own place."""

    def __init__(self, size: int, per_second: float, timeout: float) -> None:
        """After the first `size`, at most `per_second` commands start."""
        self._size, self._gap, self._timeout = size, 1 / per_second, timeout
        self._queue: deque[tuple[T, ExternalCommand]] = deque()
        self._running: dict[subprocess.Popen[bytes], tuple[T, IO[bytes], float]] = {}
        self._overdue: set[subprocess.Popen[bytes]] = set()
        self._next_start = -math.inf

    def __enter__(self) -> CommandPool[T]:
        return self

    def __exit__(self, *_: object) -> None:
        _stop(list(self._running))
        for _key, log, _began in self._running.values():
            log.close()

    def add(self, key: T, command: ExternalCommand) -> None:
        self._queue.append((key, command))

    def results(self) -> Iterator[tuple[T, Execution]]:
        """As they come, also of commands that are added meanwhile."""
        while self._queue or self._running:
            now = time.perf_counter()
            while self._queue and len(self._running) < self._size and now >= self._next_start:
                self._next_start = max(self._next_start, now - self._size * self._gap) + self._gap
                key, command = self._queue.popleft()
                log = tempfile.TemporaryFile()  # noqa: SIM115
                self._running[_start(command, log.fileno())] = key, log, now
            for process in [p for p in self._running if self._is_over(p, now)]:
                key, ended_log, began = self._running.pop(process)
                status = None if process in self._overdue else process.returncode
                self._overdue.discard(process)
                with ended_log:
                    yield key, Execution(status, now - began, _tail(ended_log))
            time.sleep(_POLL)

    def _is_over(self, process: subprocess.Popen[bytes], now: float) -> bool:
        if process.poll() is not None:
            return True
        late = now - self._running[process][2] - self._timeout
        if late > 0 and process not in self._overdue:
            self._overdue.add(process)
            send(-process.pid, signal.SIGTERM)
        elif late > _GRACE:
            signal_trees([process.pid], signal.SIGKILL)
            return True
        return False


def _tail(log: IO[bytes]) -> str:
    log.seek(max(0, log.seek(0, os.SEEK_END) - _MAX_OUTPUT))
    return log.read().decode(errors="replace")


def _start(command: ExternalCommand, log: int) -> subprocess.Popen[bytes]:
    user = command.user
    try:
        return subprocess.Popen(
            command.words,
            env=command.environ,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            preexec_fn=command.before_exec,
            cwd="/" if user else None,
            user=user.pw_uid if user else None,
            group=user.pw_gid if user else None,
            extra_groups=os.getgrouplist(user.pw_name, user.pw_gid) if user else None,
        )
    except OSError as error:
        raise RankbindError(f"cannot run {command.words[0]}: {error.strerror}") from None


def _wait(process: subprocess.Popen[bytes], deadline: float) -> int | None:
    try:
        return process.wait(None if deadline == math.inf else deadline - time.perf_counter())
    except subprocess.TimeoutExpired:
        return None


def _stop(processes: Sequence[subprocess.Popen[bytes]]) -> None:
    running = [process for process in processes if process.poll() is None]
    for process in running:
        send(-process.pid, signal.SIGTERM)
    deadline = time.perf_counter() + _GRACE
    if stubborn := [process for process in running if _wait(process, deadline) is None]:
        signal_trees([process.pid for process in stubborn], signal.SIGKILL)
