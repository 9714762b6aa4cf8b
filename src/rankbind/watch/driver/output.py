"""What the leader says on the console, and the files in which it keeps the job's record."""

from __future__ import annotations

import os
import time
from _thread import allocate_lock, start_new_thread

from ...base.errors import RankbindError
from ...base.hints import TYPE_CHECKING, Callable, Sequence
from ...base.options import Options
from ...base.text import printable, say
from ...findings.catalogue import Finding
from .. import record as records
from ..record import JobRecord, runs

if TYPE_CHECKING:
    from .notifier import Notifier

_WRITE_WAIT, _LAST_WRITE_WAIT = 1.0, 20.0


def _in_logs(record: JobRecord) -> str | None:
    return record.logs and os.path.join(record.logs, records.FILE_NAME)


def record_paths(record: JobRecord, options: Options) -> list[str]:
    return list(filter(None, [options.report, _in_logs(record) if options.watch else None]))


class Output:
    def __init__(
        self,
        paths: Sequence[str],
        catch_up: Callable[[], None],
        is_muted: Callable[[], bool],
        flush: Callable[[], None],
    ) -> None:
        """`catch_up` prints what the ranks have written so far, so that our lines follow it.

        `flush` waits until the launcher has taken what we have printed.
        """
        self.flush = flush
        self._paths, self._catch_up, self._is_muted = list(paths), catch_up, is_muted
        self.notifier: Notifier | None = None  # under --notify
        self._is_silent = False  # the leader is lost, and another supervisor is the backup leader
        self._leader_lost_at: float | None = None
        self._written: dict[str, int] = {}  # each file's inode when we last replaced it
        self._warned: set[str] = set()
        self._writing = allocate_lock()
        self._has_looked_back = False
        self._earlier: JobRecord | None = None  # from before a requeue, or of an earlier job step

    def stand_in(self, is_backup: bool, lost_ago: float) -> JobRecord | None:
        """Take the place of a lost leader, and return the record that it has left.

        Only the backup leader speaks for the job. If the leader turns out to be still writing the
        record, that file is left to it.
        """
        self._is_silent = not is_backup
        self._leader_lost_at = time.time() - lost_ago / 2
        from .. import record_file

        for path in self._paths:
            try:
                if not record_file.is_stream(path):
                    return runs.taken_over(records.parted(record_file.read(path))[1])
            except RankbindError:
                continue
        return None

    @property
    def speaks_for_job(self) -> bool:
        return not self._is_muted() and not self._is_silent

    def say(self, line: str) -> None:
        if self.speaks_for_job:
            self._catch_up()
            say(line)

    def announce(self, found: Finding) -> None:
        is_own = found.ranks and found.code in ("rank-failed", "rank-killed") and found.file
        if self._is_muted() or (self._is_silent and not is_own):
            return
        self._is_silent = False
        self._catch_up()
        text = "\n  ".join(map(printable, found.lines()))
        try:
            os.write(2, f"rankbind: {text}\n".encode())  # in one piece, as other ranks write too
        except OSError:
            pass

    def whole(self, record: JobRecord) -> JobRecord:
        """The protocol keeps the record of this run. The job may have had other runs before."""
        if self._earlier and self._earlier.attempts:
            record = runs.continued(self._earlier, record)
        return record._replace(updated=records.clock_time(time.time()))

    def save(self, record: JobRecord, is_last: bool) -> None:
        if not (self._paths and self.speaks_for_job):
            return
        from .. import record_file  # it imports json, which a job without a record never needs

        def look_back() -> None:
            report = next((path for path in self._paths if path != _in_logs(record)), None)
            self._earlier = record_file.earlier_runs(report, record)

        if record.job and not self._has_looked_back:
            self._has_looked_back = True
            self._in_thread(look_back, _WRITE_WAIT)
        wait = _LAST_WRITE_WAIT if is_last else _WRITE_WAIT
        # Wait until the earlier record has been read, or we would replace it unread.
        if self._is_idle_within(wait if is_last else 0):
            text = record_file.render(self.whole(record))
            self._in_thread(lambda: self._write(record, text, is_last), wait)

    def _is_idle_within(self, seconds: float) -> bool:
        is_idle = self._writing.acquire(timeout=seconds)
        if is_idle:
            self._writing.release()
        return is_idle

    def _in_thread(self, work: Callable[[], None], wait: float) -> None:
        """A file system that hangs must not keep us from the job's signals."""

        def run() -> None:
            try:
                work()
            finally:
                self._writing.release()

        if self._writing.acquire(timeout=0):
            start_new_thread(run, ())
            self._is_idle_within(wait)

    def _write(self, record: JobRecord, text: str, is_last: bool) -> None:
        from .. import record_file

        # The earlier step's record is expected in a file only until we have first replaced it.
        earlier_runs = [self._earlier.run] if self._earlier else []
        for position, path in enumerate(self._paths):
            known_runs = [record.run] if path in self._written else [record.run, *earlier_runs]
            if record_file.is_stream(path):
                if not is_last:
                    continue
            elif self._leader_lost_at is not None:
                if self._has_changed_since(path, self._leader_lost_at):
                    continue  # the leader still writes it
            elif record.job and record_file.has_other_writer(path, record, known_runs):
                stem, suffix = os.path.splitext(path)
                note = f"note: another step of this job writes {path} too"
                path = self._paths[position] = f"{stem}.{record.run}{suffix}"
                say(f"{note}, so this step's record is {path}")
            try:
                record_file.write(path, text)
                self._written[path] = os.stat(path).st_ino
            except OSError as error:
                # Warn only once, and try again next time, since a full disk may have room by then.
                if path not in self._warned:
                    self._warned.add(path)
                    say(f"warning: cannot write the report {path}: {error.strerror}")

    def _has_changed_since(self, path: str, moment: float) -> bool:
        """Whether someone else has replaced the file."""
        try:
            facts = os.stat(path)
        except OSError:
            return False
        return facts.st_mtime > moment and facts.st_ino != self._written.get(path)
