"""Whether a script that runs alone needs LOCAL_RANK.

Such a script gets RANK=0, and many then read `os.environ["LOCAL_RANK"]`. The variable cannot
always be set: Lightning and Accelerate take it to mean that a launcher has started the ranks.
"""

from __future__ import annotations

import os

from ..base import files
from ..base.hints import Iterator, Sequence
from .programs import Program, is_file

_MAX_FILES = 200
# These are compared with the source without its spaces and `os.`, and with double quotes.
_READS = ('environ["LOCAL_RANK"]', 'int(getenv("LOCAL_RANK"))', 'int(environ.get("LOCAL_RANK"))')
_TESTS = (
    '"LOCAL_RANK"in', '"LOCAL_RANK"notin', '("LOCAL_RANK")and', 'ifgetenv("LOCAL_RANK")',
    'ifenviron.get("LOCAL_RANK")',
)  # fmt: skip
_LIGHTNING = {"lightning", "pytorch_lightning", "lightning_fabric"}
_NEARBY = 200  # characters


def need_local_rank(programs: Sequence[Program]) -> bool:
    """Whether the user's code reads it with no default, and with no test for it just before."""
    pythons = [program for program in programs if program.python()[1]]
    lines = [line for program in pythons or programs for code in _code(program) for line in code]
    text = "".join(lines).replace("'", '"')
    for noise in (" ", "os.", "print(", '["LOCAL_RANK"]='):
        text = text.replace(noise, "")
    leads = [before for read in _READS for before in text.split(read)[:-1]]
    if all(any(test in before[-_NEARBY:] for test in _TESTS) for before in leads):
        return False
    # Lightning sets the variable itself, for the ranks that it starts.
    has_lightning = any(module.partition(".")[0] in _LIGHTNING for module in _imports(lines))
    return not (has_lightning and any(name in text for name in ("Trainer", "Fabric", "Lightning")))


def _code(program: Program) -> Iterator[list[str]]:
    """The lines of the program's script, and of each of the user's modules that it imports."""
    kind, target, _ = program.python()
    scripts = [word for word in program.words if word.endswith(".py")][:1]
    if target and not kind:
        scripts = [target, f"{target}/__main__.py"]
    paths = [path for path in map(program.locate, scripts) if is_file(path)]
    folders = [program.folder, *map(os.path.dirname, paths)]
    if kind:
        lines = _lines(target if kind == "-c" else f"import {target}.__main__")
        paths += _files(lines, folders, "")
        yield lines
    for path in paths:
        yield (lines := _lines(files.read(path) or ""))
        paths += [new for new in _files(lines, folders, path) if new not in paths]
        del paths[_MAX_FILES:]


def _lines(source: str) -> list[str]:
    """The source's statements, without its comments and docstrings."""
    source = "".join(source.replace("'''", '"""').split('"""')[::2])
    lines = (line.partition("#")[0] for line in source.splitlines())
    return [part for line in lines for part in line.split(";")]


def _imports(lines: Sequence[str]) -> Iterator[str]:
    for words in (line.replace(",", " ").split() for line in lines if "import " in line):
        if words[0] == "import":
            yield from words[1:]
        elif words[0] == "from":
            yield from (f"{words[1].removesuffix('.')}.{name}" for name in words[3:])


def _files(lines: Sequence[str], folders: Sequence[str], importer: str) -> list[str]:
    """The files below `folders` that these lines import, with their packages' `__init__.py`."""
    found: list[str] = []
    for module in _imports(lines):
        dots = len(module) - len(module.lstrip("."))
        for stem in [os.path.join(importer, *[".."] * dots)] if dots else folders:
            for part in module[dots:].split("."):
                stem = os.path.normpath(os.path.join(stem, part))
                found += filter(is_file, (f"{stem}.py", f"{stem}/__init__.py"))
    return list(dict.fromkeys(found))
