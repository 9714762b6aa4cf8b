"""Turning ranks' bytes into labelled console lines, which stay whole on their way through mpirun.

mpirun reads each rank's output in blocks, and prints each block between other ranks' blocks. A line
is cut if more than one block is waiting. A `Pacer` therefore writes more only after mpirun has read
what is waiting.
"""

from __future__ import annotations

import fcntl
import os
import select
import stat
import sys
import termios
import time

from .processes import is_launcher_busy

_LONGEST_LINE = 1 << 20  # a longer line is passed on in pieces
_READ_TIMEOUT = 2.0  # a reader that takes longer is stopped, or is not a launcher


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

    def __init__(self, console: Console, descriptor: int, label: bytes) -> None:
        self._console = console
        self._descriptor = descriptor
        self._pacer = _pacer_for(descriptor) if console.is_shared else Pacer(descriptor)
        self._label = label
        self.held = bytearray()  # an unfinished line
        self.is_broken = False

    def feed(self, data: bytes) -> None:
        end = data.rfind(b"\n") + 1
        if end:
            self._show(bytes(self.held) + data[:end])
            self.held.clear()
        self.held += data[end:]
        if len(self.held) > _LONGEST_LINE:
            self.flush()

    def flush(self) -> None:
        if self.held:
            self._show(bytes(self.held))
            self.held.clear()

    def _show(self, text: bytes) -> None:
        console, label = self._console, self._label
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
                select.select([], [self._descriptor], [])
            except BrokenPipeError:
                self.is_broken = True
            except OSError:
                return  # a full disk may have room again for the next line


def unread(pipe: int) -> int:
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)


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
        while (waiting := unread(self._descriptor)) and waiting + len(data) > self.block:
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
