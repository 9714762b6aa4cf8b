"""The process that copies the ranks' output to files and the console.

It is separate from the supervisor, so that a slow disk or console delays no signal. It also keeps
reading when the supervisor is killed, or when a rank has left a process behind.
"""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Sequence
from functools import partial

from ..base.hints import Record
from ..base.text import say
from .lines import Console, Lines, unread
from .loop import Loop, Timer
from .processes import fork_helper

_CHUNK = 1 << 16
_NAP = 0.001  # seconds; lets many short writes collect, so that we do not wake for each
# Seconds for which an unfinished line is held back. The time is shorter where someone may be
# waiting for a prompt or a progress bar.
_HOLD_INTERACTIVE = 0.1
_HOLD = 2.0


class Route(Record):
    """Where one stream of one rank goes."""

    pipe: int
    stream: int  # 1 or 2
    label: bytes
    file: int | None
    path: str
    is_shown: bool
    is_shown_if_unsaved: bool


class Relay:
    """The supervisor's handle on the relay process."""

    def __init__(self, loop: Loop, routes: Sequence[Route], shares_console: bool) -> None:
        self._loop = loop
        self._control, far_end = socket.socketpair()
        self._unanswered = 0
        given = [route.pipe for route in routes]
        given += [route.file for route in routes if route.file is not None]
        with far_end:
            self.pid = fork_helper(
                lambda: _Copier(routes, far_end, shares_console).run(),
                keep=[1, 2, far_end.fileno(), *given],
            )
        for descriptor in given:
            os.close(descriptor)
        loop.add_reader(self._control.fileno(), self._take_answers)

    @property
    def has_caught_up(self) -> bool:
        return not self._unanswered

    def ask_to_catch_up(self) -> None:
        """Ask the relay to answer once it has written all of the ranks' output so far."""
        try:
            self._unanswered += self._control.send(b"?", socket.MSG_DONTWAIT)
        except OSError:
            pass  # it has copied everything, and ended

    def catch_up(self, timeout: float) -> None:
        """Block until the relay has caught up, so that our message follows the ranks' output."""
        self.ask_to_catch_up()
        loop = Loop()
        loop.add_reader(self._control.fileno(), self._take_answers)
        loop.run_until(lambda: self.has_caught_up, timeout)

    def _take_answers(self) -> None:
        try:
            answers = self._control.recv(4096, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        except OSError:
            answers = b""
        if answers:
            self._unanswered -= len(answers)
        else:
            self._unanswered = 0
            self._loop.remove_reader(self._control.fileno())

    def close(self) -> None:
        self._loop.remove_reader(self._control.fileno())
        self._control.close()


class _Copier:
    def __init__(self, routes: Sequence[Route], control: socket.socket, is_shared: bool) -> None:
        self._loop = Loop()
        self._control = control
        self._consoles = {1: Console(is_shared), 2: Console(is_shared)}
        if os.path.sameopenfile(1, 2):
            self._consoles[2] = self._consoles[1]
        self._open = {r: Lines(self._consoles[r.stream], r.stream, r.label) for r in routes}
        self._timers: dict[Route, Timer] = {}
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
        self._time_unfinished_line(route, lines, is_new=b"\n" in data)

    def _time_unfinished_line(self, route: Route, lines: Lines, is_new: bool) -> None:
        timer = self._timers.get(route)
        if timer and is_new:
            timer.cancel()
        if lines.held and not (timer and timer.is_pending):
            is_awaited = b"\r" in lines.held or os.isatty(route.stream)
            is_interactive = is_awaited and not self._consoles[route.stream].is_shared
            seconds = _HOLD_INTERACTIVE if is_interactive else _HOLD
            self._timers[route] = self._loop.call_later(seconds, lines.flush)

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
                self._catch_up()
                self._control.sendall(questions)
                return
        except OSError:
            pass
        self._loop.remove_reader(self._control.fileno())  # the parent has ended

    def _catch_up(self) -> None:
        for route in list(self._open):
            if size := unread(route.pipe):
                self._copy(route, size)
            if route in self._open:
                self._copy(route)  # notices if the pipe has been closed
        self._close_lines()

    def _close_lines(self) -> None:
        for console in self._consoles.values():
            console.close_line()


def warn_unsaved(path: str, error: OSError) -> None:
    say(
        f"warning: cannot write {path} on {os.uname().nodename}: {error.strerror}. The job goes "
        "on. Output that cannot be saved goes to the console, except that of hidden ranks."
    )
