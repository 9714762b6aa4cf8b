"""Work that may hang, such as another program, done in a process of its own beside the loop."""

from __future__ import annotations

import os

from ...base.records import TYPE_CHECKING
from ...supervisor.processes import fork_helper

if TYPE_CHECKING:
    from collections.abc import Callable

    from .guard import GuardedLoop


class Background:
    def __init__(self, loop: GuardedLoop, helpers: set[int]) -> None:
        """`helpers` are the parent's children that it does not take for the ranks' leftovers."""
        self._loop, self._helpers = loop, helpers

    def start(self, work: Callable[[], str], then: Callable[[str], None]) -> None:
        """`then` gets what `work` has returned, or nothing if it has failed. Raises OSError."""
        reader, writer = os.pipe()
        result = bytearray()

        def read() -> None:
            if data := os.read(reader, 1 << 16):
                result.extend(data)
                return
            self._loop.remove_reader(reader)
            os.close(reader)
            then(os.fsdecode(bytes(result)))

        try:
            pid = fork_helper(lambda: os.write(writer, os.fsencode(work())), [0, 1, 2, writer])
        except OSError:
            os.close(reader)
            raise
        finally:
            os.close(writer)
        self._helpers.add(pid)
        self._loop.add_reader(reader, read)
