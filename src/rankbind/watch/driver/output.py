"""What the leader says on the console, and the files in which it keeps the job's record."""

from __future__ import annotations

import os
import time
from _thread import allocate_lock, start_new_thread

from ...base.errors import RankbindError
from ...base.records import TYPE_CHECKING
from ...base.text import printable, say, whole_number
from .. import record as records

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from ...base.options import Options
    from ...findings.catalogue import Finding
    from ..record import JobRecord

_WRITE_WAIT, _LAST_WRITE_WAIT = 1.0, 20.0


def new_record(job: str | None, run_id: str, options: Options) -> JobRecord:
    has_logs = options.log_dir and options.log_dir != os.devnull
    return records.JobRecord(
        job,
        records.clock_time(time.time()),
        logs=os.path.abspath(f"{options.log_dir}/{run_id}") if has_logs else None,
        requeues=whole_number(os.environ.get("SLURM_RESTART_COUNT", "")) or 0,
    )


def record_paths(record: JobRecord, options: Options) -> list[str]:
    paths = [options.report] if options.report else []
    if options.watch and record.logs:
        paths.append(os.path.join(record.logs, records.FILE_NAME))
    return paths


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
        self._has_looked_back = False
        self._earlier: JobRecord | None = None  # from before a requeue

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
                    return records.taken_over(records.parted(record_file.read(path))[1])
            except RankbindError:
                continue
        return None

    @property
    def speaks_for_job(self) -> bool:
        return not self._is_muted() and not self._is_bystander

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

    def whole(self, record: JobRecord) -> JobRecord:
        """The protocol keeps the record of this run. A requeued job has had others before."""
        if record.job and record.requeues and not self._has_looked_back:
            from .. import record_file

            def look_back() -> None:
                self._earlier = record_file.before_requeue(self._paths, record)

            self._has_looked_back = True
            self._in_thread(look_back, _WRITE_WAIT)
        whole = records.continued(self._earlier, record) if self._earlier else record
        return whole._replace(updated=records.clock_time(time.time()))

    def save(self, record: JobRecord, is_last: bool) -> None:
        if not self._paths or self._is_muted() or self._is_bystander:
            return
        from .. import record_file

        wait = _LAST_WRITE_WAIT if is_last else _WRITE_WAIT
        if not self._has_looked_back:
            self.whole(record)
        # Not before the look back is over, or we would replace what it has yet to read.
        if self._is_idle_within(wait if is_last else 0):
            text = record_file.render(self.whole(record))
            self._in_thread(lambda: self._write(text, is_last), wait)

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

    def _write(self, text: str, is_last: bool) -> None:
        from .. import record_file

        for path in self._paths:
            if is_last if record_file.is_stream(path) else not self._is_anothers(path):
                self._write_one(path, lambda path: record_file.write(path, text))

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
