"""A parent's private folder: the hook goes in, and the evidence comes out."""

from __future__ import annotations

import fcntl
import os
import sys
import time

from .. import importing
from ..base import files, procfs
from ..base.hints import Mapping
from .hook.store import WAKE_UP

PREFIX = "rankbind-watch-"
# Not TMPDIR, which sites point at shared file systems and containers do not always bind.
_PLACES = ("/dev/shm", "/tmp")
_PACKAGE = "_rankbind_hook"
_VARIABLE = "_RANKBIND_HOOK"  # for `rankbind.pth`
_HOME = os.path.dirname(__file__)  # which may lie inside rankbind.pyz
_FROM_BASE = ("hints", "secrets")
_INNER = "inner-watcher"
_ABANDONED_AFTER = 60.0


class Folder:
    def __init__(self, places: tuple[str, ...] = _PLACES) -> None:
        """Raises OSError if none of the places can be written."""
        for place in places:
            self.path = f"{place}/{PREFIX}{os.getpid()}-{os.urandom(6).hex()}"
            try:
                os.mkdir(self.path, 0o700)
                self._fill()
                os.mkfifo(f"{self.path}/{WAKE_UP}", 0o600)
                self.wake_up = os.open(f"{self.path}/{WAKE_UP}", os.O_RDWR | os.O_NONBLOCK)
                # Held for as long as we live, which tells `_sweep` in any pid namespace.
                self._lock = os.open(self.path, os.O_RDONLY)
                fcntl.flock(self._lock, fcntl.LOCK_SH)
            except OSError:
                files.remove_tree(self.path)
                if place == places[-1]:
                    raise
            else:
                _sweep(place)
                return

    def _fill(self) -> None:
        package = f"{self.path}/{_PACKAGE}"
        for folder in (f"{self.path}/__pycache__", package, f"{package}/__pycache__"):
            os.mkdir(folder, 0o700)
        _copy(f"{_HOME}/hook", "boot", self.path, "sitecustomize")
        for module in importing.modules_in(f"{_HOME}/hook"):
            home = f"{os.path.dirname(_HOME)}/base" if module in _FROM_BASE else f"{_HOME}/hook"
            if module != "boot":
                _copy(home, module, package, module)

    def variables(self, environ: Mapping[str, str]) -> dict[str, str]:
        path = ":".join(filter(None, [self.path, environ.get("PYTHONPATH")]))
        return {"PYTHONPATH": path, _VARIABLE: self.path}

    def forget(self, process: str = "") -> None:
        """Drop one process's files, or everyone's."""
        for name in files.names(self.path):
            if name[0].isdigit() and process in ("", name.partition(".")[0]):
                files.remove_tree(f"{self.path}/{name}")

    @property
    def has_inner_watcher(self) -> bool:
        return os.path.exists(f"{self.path}/{_INNER}")

    def close(self) -> None:
        files.remove_tree(self.path)
        os.close(self._lock)
        os.close(self.wake_up)


def _copy(package: str, module: str, folder: str, name: str) -> None:
    """With our bytecode, so that a Python of our version need not compile it."""
    source, bytecode = importing.source_and_bytecode(package, module)
    _write(f"{folder}/{name}.py", source)
    _write(f"{folder}/__pycache__/{name}.{sys.implementation.cache_tag}.pyc", bytecode)


def _write(path: str, data: bytes) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(data)


def _sweep(place: str) -> None:
    """Remove this user's folders whose parent was killed together with its watchdog."""
    for name in files.names(place):
        if not name.startswith(PREFIX):
            continue
        try:
            descriptor = os.open(f"{place}/{name}", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except OSError:
            continue
        try:
            facts = os.fstat(descriptor)
            if facts.st_uid == os.getuid() and time.time() - facts.st_mtime > _ABANDONED_AFTER:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                files.remove_tree(f"{place}/{name}")
        except OSError:
            pass
        finally:
            os.close(descriptor)


def find(environ: Mapping[str, str]) -> str | None:
    """The folder that a process with these variables writes to."""
    entries = [environ.get(_VARIABLE, ""), *environ.get("PYTHONPATH", "").split(":")]
    return next((e for e in entries if os.path.basename(e).startswith(PREFIX)), None)


def tell_outer_watcher(environ: Mapping[str, str]) -> None:
    """Below an agent that is watched too, the parent nearest to the ranks gives the verdict."""
    path = find(environ)
    owner = os.path.basename(path or "").removeprefix(PREFIX).partition("-")[0]
    if path and owner in map(str, procfs.ancestors(os.getpid())):
        try:
            _write(f"{path}/{_INNER}", b"")
        except OSError:
            pass  # another of its ranks has been first
