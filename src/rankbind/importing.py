"""Importing our own modules with two file-system calls each, where Python makes six.

On a shared file system every call is a request to a server that all ranks use at once.
Bytecode is still checked against its source, and Python's own loader renews it.
"""

from __future__ import annotations

import marshal
import os
import sys

TYPE_CHECKING = False

if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec, SourceFileLoader
    from importlib.util import MAGIC_NUMBER
    from types import CodeType
else:  # the public names cost more to import than they would save
    from _frozen_importlib import ModuleSpec
    from _frozen_importlib_external import MAGIC_NUMBER, SourceFileLoader

_HOME = os.path.dirname(__file__)


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str) -> None:
        super().__init__(name, path)
        self._source = os.stat(path)
        folder, _, file = path.rpartition("/")
        self.cached = f"{folder}/__pycache__/{file[:-3]}.{sys.implementation.cache_tag}.pyc"

    def get_code(self, fullname: str) -> CodeType | None:
        """Current bytecode begins with its source's time and size (PEP 552)."""
        time, size = int(self._source.st_mtime) % (1 << 32), self._source.st_size
        header = MAGIC_NUMBER + bytes(4) + time.to_bytes(4, "little") + size.to_bytes(4, "little")
        try:
            data = self.get_data(self.cached)
        except OSError:
            data = b""
        if not data.startswith(header):
            return super().get_code(fullname)
        code: CodeType = marshal.loads(data[len(header) :])
        return code

    def get_data(self, path: str) -> bytes:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            data = b""
            while chunk := os.read(descriptor, 1 << 16):
                data += chunk
            return data
        finally:
            os.close(descriptor)


class _Finder:
    """Knows where each file lies, so it lists no folder and tries the likelier name first."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        top, *parts = name.split(".")
        if top != "rankbind" or not parts:
            return None
        stem = "/".join([_HOME, *parts])
        package, module = f"{stem}/__init__.py", f"{stem}.py"
        for file in (package, module) if len(parts) == 1 else (module, package):
            try:
                loader = _Loader(name, file)
            except OSError:
                continue
            spec = ModuleSpec(name, loader, origin=file)
            spec.has_location, spec.cached = True, loader.cached
            spec.submodule_search_locations = [stem] if file == package else None
            return spec
        return None


def take_short_cuts() -> None:
    """For the command only: a library must leave its program's imports alone."""
    if isinstance(__spec__.loader, SourceFileLoader):  # not from a zip, which is one file anyway
        sys.meta_path.insert(0, _Finder())


def put_users_path_last() -> None:
    """PYTHONPATH is meant for the user's program, and may hold another Python's modules.

    The first entry, our script's folder or the working one, holds nothing that we need either.
    """
    folders = set(sys.path[:1])
    if theirs := os.environ.get("PYTHONPATH"):
        folders.update(map(os.path.abspath, theirs.split(":")))
    sys.path.sort(key=lambda folder: folder in folders)
