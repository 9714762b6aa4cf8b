"""Keeping lines whole on their way through mpirun.

mpirun reads each rank's output in blocks, and prints each block between other ranks' blocks. A line
is cut if more than one block is waiting. We therefore write more only after mpirun has read what is
waiting.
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

_READ_TIMEOUT = 2.0  # a reader that takes longer is stopped, or is not a launcher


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


def pacer_for(descriptor: int) -> Pacer:
    try:
        if stat.S_ISFIFO(os.fstat(descriptor).st_mode):
            return _PipePacer(descriptor)
        if os.isatty(descriptor) and hasattr(select, "epoll"):
            return _TerminalPacer(descriptor)
    except OSError:
        pass  # it is closed
    return Pacer(descriptor)
