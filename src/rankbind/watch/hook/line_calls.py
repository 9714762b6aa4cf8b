"""What a thread's running code tells about a line, beyond the names in its stack."""

from __future__ import annotations

import sys

from . import frames
from .frames import Place
from .hints import Any

_FETCHING = {"item", "cpu"}  # methods in C, which no stack shows
_CO_GENERATOR = 0x20


def generator_of(thread: int) -> str:
    """The name of the user's outermost generator function that is running, if any."""
    for code in reversed(frames.code_of_thread(thread)):
        is_own = frames.distance(code.co_filename) == frames.OWN
        if is_own and code.co_flags & _CO_GENERATOR and code.co_name != "<genexpr>":
            return str(code.co_name[:100])
    return ""


def fetches_from_device(thread: int, place: Place) -> bool:
    """`place` is the thread's innermost frame. False before Python 3.10."""
    codes = frames.code_of_thread(thread)
    opcode: Any = sys.modules.get("opcode")  # torch has imported it
    if not (codes and opcode and hasattr(codes[0], "co_lines")):
        return False
    code, names = codes[0], set()
    if (code.co_filename, code.co_name) != (place[0], place[2]):
        return False
    instructions, shift = code.co_code, sys.version_info >= (3, 12)
    for start, end, line in code.co_lines():
        high = 0
        for offset in range(start, end, 2) if line == place[1] else ():
            name, argument = opcode.opname[instructions[offset]], high | instructions[offset + 1]
            high = argument << 8 if name == "EXTENDED_ARG" else 0
            if name in ("LOAD_ATTR", "LOAD_METHOD"):
                names.add(code.co_names[argument >> shift])
    return bool(names & _FETCHING)
