"""Whether a line fetches a value from the device. Such methods are in C, so no stack shows them."""

from __future__ import annotations

import sys
from itertools import starmap

TYPE_CHECKING = False

if TYPE_CHECKING:
    from operator import attrgetter, methodcaller
    from typing import Any

    from .frames import Place
else:
    from _operator import attrgetter, methodcaller

_FETCHING = {"item", "cpu"}


def fetches_from_device(thread: int, place: Place) -> bool:
    """`place` is the thread's innermost frame. False before Python 3.10."""
    # As in `frames.of_thread`, the frame is dropped before any bytecode runs.
    found = map(methodcaller("get", thread), starmap(sys._current_frames, [()]))
    codes = list(map(attrgetter("f_code"), filter(None, found)))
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
