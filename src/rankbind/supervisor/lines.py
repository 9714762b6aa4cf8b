"""Turning ranks' bytes into whole, labelled console lines."""

from __future__ import annotations

import select

from .pacing import Pacer, pacer_for

LONGEST_LINE = 1 << 20  # a longer line is passed on in pieces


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
        self._pacer = pacer_for(descriptor) if console.is_shared else Pacer(descriptor)
        self._label = label
        self.held = bytearray()  # an unfinished line
        self.is_broken = False

    def feed(self, data: bytes) -> None:
        end = data.rfind(b"\n") + 1
        if end:
            self._show(bytes(self.held) + data[:end])
            self.held.clear()
        self.held += data[end:]
        if len(self.held) > LONGEST_LINE:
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
