"""The files that processes have open for writing, from /proc. That covers C code too."""

from __future__ import annotations

import os
import time

from ...base import procfs
from ...base.hints import Iterable, Iterator, Record

_NO_DATA = ("/dev/", "/proc/", "/sys/", "/memfd:")
_LOGS = (".log", ".out", ".err", ".lock", ".wandb")
_IDLE_AFTER = 30.0  # seconds without a write, after which an open file is not waited for


class OpenFile(Record):
    path: str
    descriptor: int
    appends: bool
    position: int

    @property
    def is_stream(self) -> bool:
        """The process's stdout or stderr."""
        return self.descriptor in (1, 2)


def written_by(pid: int) -> Iterator[OpenFile]:
    """It never touches the files themselves, whose file system may be slow."""
    for descriptor, path in procfs.open_files(pid).items():
        if not path.startswith("/") or path.endswith(" (deleted)"):
            continue
        if path.startswith(_NO_DATA) and not path.startswith("/dev/shm/"):
            continue
        facts = procfs.descriptor_info(pid, descriptor)
        flags = int(facts.get("flags", "0"), 8)
        if flags & (os.O_WRONLY | os.O_RDWR):
            yield OpenFile(path, descriptor, bool(flags & os.O_APPEND), int(facts.get("pos", "0")))


class Writes:
    """Tells a file that is being written, such as a checkpoint, from a log or an idle file."""

    def __init__(self, ignored_folder: str | None) -> None:
        self._ignored = ("/dev/shm/", *filter(None, [ignored_folder]))
        self._changed: dict[tuple[int, OpenFile], float] = {}  # when it reached its position

    def current(self, pids: Iterable[int]) -> str:
        """The path of one such file, or nothing. Call it regularly."""
        now = time.monotonic()
        found = [(pid, file) for pid in pids for file in written_by(pid) if self._is_data(file)]
        self._changed = {key: self._changed.get(key, now) for key in found}
        active = (file.path for (_, file), at in self._changed.items() if now - at < _IDLE_AFTER)
        return next(active, "")

    def _is_data(self, file: OpenFile) -> bool:
        is_log = file.is_stream or file.appends or file.path.endswith(_LOGS)
        return not (is_log or "tfevents" in file.path or file.path.startswith(self._ignored))
