"""What the leader says on the console, and the files in which it keeps the job's record."""

from __future__ import annotations

import os
import time
from _thread import allocate_lock, start_new_thread

from ...base.errors import RankbindError
from ...base.records import TYPE_CHECKING
from ...base.text import printable, say

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from ...findings.catalogue import Finding
    from ..record import JobRecord

_WRITE_WAIT, _LAST_WRITE_WAIT = 1.0, 20.0


class Output:
    def __init__(
        self, paths: Sequence[str], catch_up: Callable[[], None], is_muted: Callable[[], bool]
    ) -> None:
        """`catch_up` lets the ranks' captured output go first."""
        self._paths, self._catch_up, self._is_muted = paths, catch_up, is_muted
        self._is_bystander = False
        self._yields_since: float | None = None
        self._written: dict[str, int] = {}  # each file's inode when we last replaced it
        self._warned: set[str] = set()
        self._writing = allocate_lock()

    def stand_in(self, is_deputy: bool, lost_ago: float) -> JobRecord | None:
        """For a lost leader. Returns the record that it has left.

        Only its deputy speaks for the job. If the leader still writes the record, it knows better.
        """
        self._is_bystander = not is_deputy
        self._yields_since = time.time() - lost_ago / 2
        from .. import record_file

        for path in self._paths:
            try:
                if not record_file.is_stream(path):
                    return record_file.read(path)
            except RankbindError:
                continue
        return None

    def say(self, line: str) -> None:
        if not self._is_muted() and not self._is_bystander:
            self._catch_up()
            say(line)

    def announce(self, found: Finding) -> None:
        is_own = found.ranks and found.code in ("rank-failed", "rank-killed") and found.file
        if self._is_muted() or (self._is_bystander and not is_own):
            return
        self._is_bystander = False
        self._catch_up()
        text = "\n  ".join(map(printable, found.lines()))
        try:
            os.write(2, f"rankbind: {text}\n".encode())  # in one piece, as other ranks write too
        except OSError:
            pass

    def save(self, record: JobRecord, is_last: bool) -> None:
        """From a thread: a file system that hangs must not keep us from the job's signals."""
        if not self._paths or self._is_muted() or self._is_bystander:
            return
        from .. import record_file

        wait = _LAST_WRITE_WAIT if is_last else _WRITE_WAIT
        if not self._writing.acquire(timeout=wait if is_last else 0):
            return
        start_new_thread(self._write, (record_file.render(record), is_last))
        if self._writing.acquire(timeout=wait):
            self._writing.release()

    def _write(self, text: str, is_last: bool) -> None:
        from .. import record_file

        try:
            for path in self._paths:
                if is_last if record_file.is_stream(path) else not self._is_anothers(path):
                    self._write_one(path, lambda path: record_file.write(path, text))
        finally:
            self._writing.release()

    def _write_one(self, path: str, write: Callable[[str], None]) -> None:
        """A full disk may have room again next time."""
        try:
            write(path)
            self._written[path] = os.stat(path).st_ino
        except OSError as error:
            if path not in self._warned:
                self._warned.add(path)
                say(f"warning: cannot write the report {path}: {error.strerror}")

    def _is_anothers(self, path: str) -> bool:
        try:
            facts = os.stat(path)
        except OSError:
            return False
        is_new = self._yields_since is not None and facts.st_mtime > self._yields_since
        return is_new and facts.st_ino != self._written.get(path)
