"""The process that copies the ranks' output to files and the console.

It is separate from the supervisor, so that a slow disk or console delays no signal. It also keeps
reading when the supervisor is killed, or when a rank has left a process behind.

On the console each line gets its rank's label, and must stay whole on its way through mpirun.
mpirun reads each rank's output in blocks, and prints each block between other ranks' blocks. A line
is cut if more than one block is waiting. A `Pacer` therefore writes more only after mpirun has read
what is waiting.
"""

from __future__ import annotations

import os
import select
import socket
import stat
import time
from functools import partial

from ..base.files import unread_bytes
from ..base.hints import Record, Sequence
from ..base.text import say
from .loop import Loop, Timer
from .processes import is_launcher_busy

_CHUNK = 1 << 16
_NAP = 0.001  # seconds; lets many short writes collect, so that we do not wake for each
# Seconds for which an unfinished line is held back. The time is shorter where someone may be
# waiting for a prompt or a progress bar.
_HOLD_INTERACTIVE = 0.1
_HOLD = 2.0
_LONGEST_LINE = 1 << 20  # a longer line is passed on in pieces
_READ_TIMEOUT = 2.0  # a reader that takes longer is stopped, or is not a launcher


class Route(Record):
    """Where one stream of one rank goes."""

    pipe: int
    stream: int  # 1 or 2
    label: bytes
    file: int | None
    path: str
    is_shown: bool
    is_shown_if_unsaved: bool


class Copier:
    """Copies until all pipes are closed. It echoes each byte on `control` once it has caught up."""

    def __init__(self, routes: Sequence[Route], control: socket.socket, is_shared: bool) -> None:
        self._loop = Loop()
        self._control = control
        self._consoles = {1: Console(is_shared), 2: Console(is_shared)}
        if os.path.sameopenfile(1, 2):
            self._consoles[2] = self._consoles[1]
        self._open = {r: Lines(self._loop, self._consoles[r.stream], r) for r in routes}
        self._has_warned = False
        self._largest_read = 0

    def run(self) -> None:
        for route in self._open:
            os.set_blocking(route.pipe, False)
            self._loop.add_reader(route.pipe, partial(self._copy, route))
        self._loop.add_reader(self._control.fileno(), self._answer)
        while self._open:
            self._largest_read = 0
            began = time.monotonic()
            self._loop.run_until(lambda: self._largest_read or not self._open)
            if time.monotonic() - began < _NAP and self._largest_read < _CHUNK // 4:
                time.sleep(_NAP)
        self._close_lines()

    def _copy(self, route: Route, size: int = _CHUNK) -> None:
        try:
            data = os.read(route.pipe, size)
        except BlockingIOError:
            return
        self._largest_read = max(self._largest_read, len(data))
        lines = self._open[route]
        unsaved = self._save(route, data)
        if route.is_shown:
            lines.feed(data)
        elif route.is_shown_if_unsaved:
            lines.feed(unsaved)
        # With nowhere left to write, the rank gets the SIGPIPE that it would get without us.
        if not data or (lines.is_broken and route.file is None):
            lines.flush()
            self._loop.remove_reader(route.pipe)
            os.close(route.pipe)
            del self._open[route]

    def _save(self, route: Route, data: bytes) -> bytes:
        """Returns what did not get into the file."""
        try:
            while data and route.file is not None:
                data = data[os.write(route.file, data) :]
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                self._consoles[2].close_line()
                warn_unsaved(route.path, error)
        return data

    def _answer(self) -> None:
        try:
            if questions := self._control.recv(4096):
                for route in list(self._open):
                    if size := unread_bytes(route.pipe):
                        self._copy(route, size)
                    if route in self._open:
                        self._copy(route)  # notices if the pipe has been closed
                self._close_lines()
                self._control.sendall(questions)
                return
        except OSError:
            pass
        self._loop.remove_reader(self._control.fileno())  # the parent has ended

    def _close_lines(self) -> None:
        for console in self._consoles.values():
            console.close_line()


def warn_unsaved(path: str, error: OSError) -> None:
    say(
        f"warning: cannot write {path} on {os.uname().nodename}: {error.strerror}. The job goes "
        "on. Output that cannot be saved goes to the console, except that of hidden ranks."
    )


class Console:
    """Our stdout or stderr, or both if they lead to the same file."""

    def __init__(self, is_shared: bool) -> None:
        """With `is_shared`, other supervisors write here too, so every line must be finished."""
        self.is_shared = is_shared
        self.open_line: Lines | None = None

    def close_line(self) -> None:
        if self.open_line:
            self.open_line.write(b"\n")
            self.open_line = None


class Lines:
    """One stream of one rank. A carriage return also starts a line, as progress bars use it."""

    def __init__(self, loop: Loop, console: Console, route: Route) -> None:
        self._loop = loop
        self._console = console
        self._route = route
        self._pacer = _pacer_for(route.stream) if console.is_shared else Pacer(route.stream)
        self._held = bytearray()  # an unfinished line
        self._timer: Timer | None = None  # shows that line if its end does not come
        self.is_broken = False

    def feed(self, data: bytes) -> None:
        if end := data.rfind(b"\n") + 1:
            self._held += data[:end]
            self.flush()
        self._held += data[end:]
        if len(self._held) > _LONGEST_LINE:
            self.flush()
        elif self._held and not self._timer:
            is_awaited = b"\r" in self._held or os.isatty(self._route.stream)
            seconds = _HOLD_INTERACTIVE if is_awaited and not self._console.is_shared else _HOLD
            self._timer = self._loop.call_later(seconds, self.flush)

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._held:
            self._show(bytes(self._held))
            self._held.clear()

    def _show(self, text: bytes) -> None:
        console, label = self._console, self._route.label
        is_whole = text.endswith(b"\n")
        body = text.removesuffix(b"\n").replace(b"\n", b"\n" + label)
        ending = b"\n" if is_whole or console.is_shared else b""
        text = body + ending
        if b"\r" in text:
            text = text.replace(b"\r", b"\r" + label).replace(b"\r" + label + b"\n", b"\r\n")
        if console.open_line is not self:
            console.close_line()
            if not text.startswith(b"\r" + label):
                text = label + text
        console.open_line = None if ending else self
        self.write(text)

    def write(self, text: bytes) -> None:
        """Write whole lines, in blocks that are small enough for a pipe to keep together."""
        start = 0
        while start < len(text) and not self.is_broken:
            limit = start + self._pacer.block
            end = text.rfind(b"\n", start, limit) + 1 or text.find(b"\n", limit) + 1 or len(text)
            try:
                start += self._pacer.write(text[start:end])
            except BlockingIOError:  # another program has left the stream non-blocking
                select.select([], [self._route.stream], [])
            except BrokenPipeError:
                self.is_broken = True
            except OSError:
                return  # a full disk may have room again for the next line


class Pacer:
    """Writes at once, as suits a file. Its subclasses wait for a launcher to read."""

    block = select.PIPE_BUF  # the kernel never mixes a write of this size with another

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def write(self, data: bytes) -> int:
        return os.write(self._descriptor, data)


class _PipePacer(Pacer):
    def write(self, data: bytes) -> int:
        deadline = time.monotonic() + _READ_TIMEOUT
        pause = 0.00002
        while (waiting := unread_bytes(self._descriptor)) and waiting + len(data) > self.block:
            if time.monotonic() > deadline:
                break
            time.sleep(pause)
            pause = min(1.5 * pause, 0.01)
        return super().write(data)


class _TerminalPacer(Pacer):
    """For Open MPI, which gives a rank a pseudo-terminal as its stdout.

    A terminal does not tell how much is unread, but it wakes its writers when it has been emptied.
    """

    block = 1500  # the kernel hands larger writes over in parts
    _WAIT = 0.03

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor)
        self._emptied = select.epoll()
        self._emptied.register(descriptor, select.EPOLLOUT | select.EPOLLET)
        self._unread = 0

    def write(self, data: bytes) -> int:
        if self._emptied.poll(0):
            self._unread = 0
        elif self._unread + len(data) > 2 * self.block:
            deadline = time.monotonic() + _READ_TIMEOUT
            while not self._emptied.poll(self._WAIT) and time.monotonic() < deadline:
                if not is_launcher_busy():
                    break  # mpirun read so quickly that we mistook that wake-up for our own
            self._unread = 0
        written = super().write(data)
        self._emptied.poll(0)  # our own write has woken us too
        self._unread += written
        return written


def _pacer_for(descriptor: int) -> Pacer:
    try:
        if stat.S_ISFIFO(os.fstat(descriptor).st_mode):
            return _PipePacer(descriptor)
        if os.isatty(descriptor) and hasattr(select, "epoll"):
            return _TerminalPacer(descriptor)
    except OSError:
        pass  # it is closed
    return Pacer(descriptor)
