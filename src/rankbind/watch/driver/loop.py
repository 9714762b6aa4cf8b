"""The watcher's view of the parent's event loop: no bug ends it, and no slow work blocks it."""

from __future__ import annotations

import os

from ...base.hints import Callable
from ...supervisor.loop import Loop, Timer
from ...supervisor.processes import fork_helper, send, signal, signal_trees


class GuardedLoop:
    """After the first exception in a callback, `on_error` is called, and no other callback is."""

    def __init__(
        self, loop: Loop, helpers: set[int], on_error: Callable[[Exception], None]
    ) -> None:
        """Our processes join `helpers`, so that the parent does not kill them as leftovers."""
        self._loop, self._helpers, self._on_error = loop, helpers, on_error
        self._readers: set[int] = set()
        self.has_failed = False

    def call(self, callback: Callable[[], object]) -> None:
        if self.has_failed:
            return
        try:
            callback()
        except Exception as error:
            self.has_failed = True
            for descriptor in list(self._readers):
                self.remove_reader(descriptor)
            self._on_error(error)

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        return self._loop.call_later(seconds, lambda: self.call(callback))

    def add_reader(self, descriptor: int, callback: Callable[[], object]) -> None:
        self._readers.add(descriptor)
        self._loop.add_reader(descriptor, lambda: self.call(callback))

    def remove_reader(self, descriptor: int) -> None:
        self._readers.discard(descriptor)
        self._loop.remove_reader(descriptor)

    def in_background(self, work: Callable[[], str], then: Callable[[str], None]) -> None:
        """Run work that may hang, such as another program, in a process of its own.

        `then` gets what `work` has returned, or "cannot start: ...". It gets "" if it raised.
        """
        result = bytearray()

        def read() -> None:
            if data := os.read(reader, 1 << 16):
                result.extend(data)
                return
            self.remove_reader(reader)
            os.close(reader)
            then(os.fsdecode(bytes(result)))

        try:
            reader, writer = os.pipe()
        except OSError as error:
            then(f"cannot start: {error.strerror}")
            return
        self.add_reader(reader, read)
        try:
            pid = fork_helper(lambda: os.write(writer, os.fsencode(work())), [0, 1, 2, writer])
            self._helpers.add(pid)
        except OSError as error:
            result.extend(os.fsencode(f"cannot start: {error.strerror}"))
        os.close(writer)


def run_shell(command: str, stdin: bytes = b"", timeout: float | None = None) -> str:
    """Run a user's command in a background process. Returns what has gone wrong, if anything.

    Its stdout goes to stderr, so that it is not mixed into the ranks' own.
    """
    import subprocess

    try:
        process = subprocess.Popen(
            command,
            shell=True,
            stdin=subprocess.PIPE,
            stdout=2,
            start_new_session=True,
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, ()),
        )
    except OSError as error:
        return f"cannot start: {error.strerror}"
    try:
        process.communicate(stdin, timeout)
    except subprocess.TimeoutExpired:
        send(-process.pid, signal.SIGSTOP)  # or it could start more processes meanwhile
        signal_trees([process.pid], signal.SIGKILL)
        return f"was killed after {timeout:g} s"
    return f"has failed with status {process.returncode}" if process.returncode else ""
