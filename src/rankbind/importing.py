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
    from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
    from importlib.util import MAGIC_NUMBER
    from types import CodeType
    from typing import Any
else:  # the public names cost more to import than they would save
    from _frozen_importlib import ModuleSpec
    from _frozen_importlib_external import MAGIC_NUMBER, PathFinder, SourceFileLoader

_HOME = os.path.dirname(__file__)
_HAS_OWN_FILES = isinstance(__spec__.loader, SourceFileLoader)  # a zip is one file anyway
_UNCHECKED = MAGIC_NUMBER + b"\x01\0\0\0" + bytes(8)  # such a header is never out of date (PEP 552)


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str) -> None:
        super().__init__(name, path)
        self._source = os.stat(path)
        folder, _, file = path.rpartition("/")
        self.cached = f"{folder}/__pycache__/{file[:-3]}.{sys.implementation.cache_tag}.pyc"

    def get_code(self, fullname: str) -> CodeType | None:
        data = self.bytecode()
        return marshal.loads(data) if data else super().get_code(fullname)

    def bytecode(self) -> bytes:
        """Empty unless it is current: then it begins with its source's time and size (PEP 552)."""
        time, size = int(self._source.st_mtime) % (1 << 32), self._source.st_size
        header = MAGIC_NUMBER + bytes(4) + time.to_bytes(4, "little") + size.to_bytes(4, "little")
        try:
            data = self.get_data(self.cached)
        except OSError:
            return b""
        return data[len(header) :] if data.startswith(header) else b""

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


def modules_in(folder: str) -> list[str]:
    """The modules of one of our packages, with its `__init__`."""
    if _HAS_OWN_FILES:
        return [name[:-3] for name in os.listdir(folder) if name.endswith(".py")]
    import pkgutil

    return ["__init__", *(module.name for module in pkgutil.iter_modules([folder]))]


def source_and_bytecode(folder: str, module: str) -> tuple[bytes, bytes]:
    """The two files for a copy of one of our modules, read without running it."""
    path = f"{folder}/{module}.py"
    if _HAS_OWN_FILES:
        loader = _Loader(module, path)
        if bytecode := loader.bytecode():
            return loader.get_data(path), _UNCHECKED + bytecode
    spec: Any = PathFinder.find_spec(module, [folder])
    return spec.loader.get_data(path), _UNCHECKED + marshal.dumps(spec.loader.get_code(module))


def take_short_cuts() -> None:
    """For the command only: a library must leave its program's imports alone."""
    if _HAS_OWN_FILES:
        sys.meta_path.insert(0, _Finder())


def put_users_path_last() -> None:
    """PYTHONPATH is meant for the user's program, and may hold another Python's modules.

    The first entry, our script's folder or the working one, holds nothing that we need either.
    """
    folders = set(sys.path[:1])
    if theirs := os.environ.get("PYTHONPATH"):
        folders.update(map(os.path.abspath, theirs.split(":")))
    sys.path.sort(key=lambda folder: folder in folders)
