"""Stacks, innermost frame first: reading them, and naming the user's line."""

from __future__ import annotations

import os

from ..base.hints import Sequence
from ..base.text import clip, whole_number
from .evidence import Frame
from .hook import frames


def parse(text: str) -> tuple[Frame, ...]:
    """From faulthandler or a traceback, in the order of the text, without the hook's frames."""
    found = []
    for row in text.splitlines():
        file, _, rest = row.strip().removeprefix('File "').rpartition('", line ')
        number, has_function, function = rest.partition(" in ")
        line = whole_number(number.rstrip(","))
        if file and has_function and line is not None and not frames.is_hook(file):
            found.append(Frame(file, line, function))
    return tuple(found)


def shorten(stack: Sequence[Frame]) -> tuple[Frame, ...]:
    """So that 10,000 stacks are still small."""
    return tuple(frames.shorten(stack))


def own_frame(stack: Sequence[Frame]) -> Frame | None:
    """The innermost line of the user's own code, or else of the nearest thing to it."""
    return next(iter(frames.own_frames(stack)), None)


def called(stack: Sequence[Frame]) -> str:
    """The library's function that this line has called, in a shortened stack."""
    return stack[0].function if stack and stack[0] != own_frame(stack) else ""


def awaits_child(stack: Sequence[Frame]) -> bool:
    """Whether a whole stack is one that waits for a child process."""
    files = ("/subprocess.py", "/multiprocessing/popen_fork.py", "/multiprocessing/spawn.py")
    return any(frame.file.endswith(files) for frame in stack[:6])


def where(frame: Frame) -> str:
    return f"{clip(os.path.basename(frame.file), 60)}:{frame.line}"


def place(stack: Sequence[Frame], call: str = "") -> str:
    """Such as `load_batch (data.py:88)`, or `all_reduce (train.py:41)` for a `call` from there."""
    own = own_frame(stack)
    return f"{clip(call or own.function, 60)} ({where(own)})" if own else call or "no Python stack"
