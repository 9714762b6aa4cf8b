"""What a script's own source shows of its needs. It is read only for a process that runs alone."""

from __future__ import annotations

import os

from ..base import files
from ..base.records import TYPE_CHECKING
from .programs import is_file

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from .programs import Program

_MAX_FILES = 200


def need_local_rank(programs: Sequence[Program]) -> bool:
    """Whether their Python would fail for want of it, as with "if RANK is set, read LOCAL_RANK"."""
    mains = [main for program in programs for main in _mains(program)]
    if not any(program.python()[1] for program in programs):  # as under an unknown profiler
        mains = [_read(word) for program in programs for word in _python_files(program)]
    for path, text in mains:
        if any(map(_may_insist, _with_neighbours(path, text))):
            from .local_rank import is_needed

            if is_needed(path, text):
                return True
    return False


def _may_insist(source: str) -> bool:
    """Parsing is slow, so it is only for a text that has the name with no default after it."""
    tails = source.split("LOCAL_RANK")[1:]
    return any(tail[:200].lstrip("\"', \t\r\n").startswith(("]", ")")) for tail in tails)


def _mains(program: Program) -> list[tuple[str, str]]:
    """The paths and texts of what runs as `__main__`."""
    kind, target, position = program.python()
    if kind == "-c":
        return [(os.path.join(program.folder, ""), target)]
    if kind == "-m":  # one that is not the user's may run a script, as cProfile does
        paths = [*module_files(f"{target}.__main__", "", os.path.join(program.folder, ""))]
        return [_read(path) for path in paths[-1:] or _python_files(program, position)[:1]]
    paths = [program.locate(target), program.locate(f"{target}/__main__.py")]
    return [_read(path) for path in paths if target and is_file(path)]


def _python_files(program: Program, start: int = 0) -> list[str]:
    paths = (program.locate(word) for word in program.words[start:] if word.endswith(".py"))
    return list(filter(is_file, paths))


def _read(path: str) -> tuple[str, str]:
    return path, files.read(path) or ""


def module_files(module: str, importer: str, main: str) -> Iterator[str]:
    """The user's own files that importing a module runs: those of its packages, and its own."""
    name = module.lstrip(".")
    if dots := len(module) - len(name):
        roots = [os.path.join(os.path.dirname(importer), *[".."] * (dots - 1))]
    else:
        roots = list(dict.fromkeys([os.path.dirname(main), ""]))
    for stem in roots:
        for part in name.split("."):
            stem = os.path.normpath(os.path.join(stem, part))
            yield from filter(is_file, (f"{stem}.py", f"{stem}/__init__.py"))
            if not os.path.isdir(stem):
                break


def _with_neighbours(main: str, text: str) -> Iterator[str]:
    """Its text, and those of all local modules that the words of its import lines could name."""
    queue = [main]
    for path in queue:
        yield (source := text if path == main else _read(path)[1])
        for line in source.replace(";", "\n").splitlines():
            if "import " not in line:
                continue
            words = line.replace(",", " ").replace("(", " ").split()
            package = words[1].removesuffix(".") + "." if words[0] == "from" else ""
            for name in words[words.index("import") + 1 :] if "import" in words else ():
                found = module_files(package + name, path, main)
                queue += [new for new in found if new not in queue][: _MAX_FILES - len(queue)]
            if package and not words[3:]:  # its names follow on other lines
                queue += [new for new in module_files(package, path, main) if new not in queue]
