"""What a job remembers across requeues, and what its steps know of each other.

The notes lie in `.rankbind/JOB` in the job's working directory, which all of its hosts share. Each
is an empty folder whose name says it all: making one is atomic, even over NFS, and git ignores it.
"""

from __future__ import annotations

import os
from contextlib import suppress

from ...base import files

_STALE_BY = 60.0  # seconds before the job's start, allowing for the file server's clock


class JobNotes:
    def __init__(self, work_dir: str, job: str) -> None:
        home = os.path.expanduser("~")
        place = next((p for p in (work_dir, home) if os.access(p, os.W_OK | os.X_OK)), None)
        self._folder = f"{place or os.devnull}/.rankbind/{job}"

    def add(self, *words: object) -> bool:
        """False if the note was there already, or cannot be made."""
        for _ in range(2):  # another job may remove the empty `.rankbind` just now
            try:
                os.makedirs(self._path(*words))
            except FileNotFoundError:
                continue
            except OSError:
                return False
            return True
        return False

    def find(self, *words: object) -> list[str]:
        """The last word of each note that begins with these."""
        start = os.path.basename(self._path(*words, ""))
        with suppress(OSError):
            os.utime(self._folder)  # or NFS may answer from its cache
        return [n.removeprefix(start) for n in files.names(self._folder) if n.startswith(start)]

    def remove(self, *words: object) -> None:
        """The notes that begin with these words. The last one takes the job's folder with it."""
        paths = [self._path(*words, last) for last in self.find(*words)]
        for path in (*paths, self._path(*words), self._folder, os.path.dirname(self._folder)):
            with suppress(OSError):
                os.rmdir(path)

    def forget_before(self, started: float) -> None:
        """Drop the notes of an older job that had the same id."""
        for name in files.names(self._folder):
            with suppress(OSError):
                if os.stat(f"{self._folder}/{name}").st_mtime < started - _STALE_BY:
                    os.rmdir(f"{self._folder}/{name}")

    def _path(self, *words: object) -> str:
        return f"{self._folder}/{','.join(map(str, words))}"
